//! How much a run may cost: a share of the full run, or a time summed over all rows.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::text::one_line;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Budget {
    Percent(f64),
    Time(Duration),
}

impl Budget {
    pub(crate) fn ms(self, full_ms: u64) -> u64 {
        match self {
            Self::Percent(percent) => (full_ms as f64 * percent / 100.0) as u64,
            Self::Time(time) => u64::try_from(time.as_millis()).unwrap_or(u64::MAX),
        }
    }
}

impl FromStr for Budget {
    type Err = String;

    /// A bare number is refused: 0.25 and 25 could each be a share or seconds.
    fn from_str(text: &str) -> Result<Self, String> {
        let budget = match text.trim().strip_suffix('%') {
            Some(number) => {
                number.trim().parse().ok().filter(|&it| it > 0.0 && it <= 100.0).map(Self::Percent)
            }
            None => humantime::parse_duration(text).ok().filter(|it| !it.is_zero()).map(Self::Time),
        };
        budget.ok_or_else(|| {
            let text = one_line(text, 60);
            format!("`{text}` is no budget: give a share above 0% and up to 100%, such as 25%, or a time such as 2h")
        })
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Time(time) => humantime::format_duration(time).fmt(f),
        }
    }
}
