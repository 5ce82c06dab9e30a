//! Which machines load a PTX file, judged by the [`Header`] that it opens with.
//!
//! Its `.version` needs a new enough driver, and its `.target` a device that fits:
//!
//! | Target | Compute capabilities |
//! |---|---|
//! | `sm_100` | 10.0 and all later ones |
//! | `sm_100f` | 10.0 and the later ones of its family, such as 10.3 |
//! | `sm_100a` | 10.0 only |

use serde::{Deserialize, Serialize};

use crate::facts::{Facts, Value};
use crate::version;

type Pair = (u64, u64);

/// Each ISA version with the CUDA release that introduced it. No formula fits: 12.6 added none.
#[rustfmt::skip]
const RELEASES: &[(Pair, Pair)] = &[
    ((1, 0), (1, 0)), ((1, 1), (1, 1)), ((1, 2), (2, 0)), ((1, 3), (2, 1)), ((1, 4), (2, 2)),
    ((2, 0), (3, 0)), ((2, 1), (3, 1)), ((2, 2), (3, 2)), ((2, 3), (4, 0)),
    ((3, 0), (4, 1)), ((3, 1), (5, 0)), ((3, 2), (5, 5)),
    ((4, 0), (6, 0)), ((4, 1), (6, 5)), ((4, 2), (7, 0)), ((4, 3), (7, 5)),
    ((5, 0), (8, 0)),
    ((6, 0), (9, 0)), ((6, 1), (9, 1)), ((6, 2), (9, 2)),
    ((6, 3), (10, 0)), ((6, 4), (10, 1)), ((6, 5), (10, 2)),
    ((7, 0), (11, 0)), ((7, 1), (11, 1)), ((7, 2), (11, 2)), ((7, 3), (11, 3)), ((7, 4), (11, 4)),
    ((7, 5), (11, 5)), ((7, 6), (11, 6)), ((7, 7), (11, 7)), ((7, 8), (11, 8)),
    ((8, 0), (12, 0)), ((8, 1), (12, 1)), ((8, 2), (12, 2)), ((8, 3), (12, 3)), ((8, 4), (12, 4)),
    ((8, 5), (12, 5)), ((8, 6), (12, 7)), ((8, 7), (12, 8)), ((8, 8), (12, 9)),
    ((9, 0), (13, 0)), ((9, 1), (13, 1)), ((9, 2), (13, 2)), ((9, 3), (13, 3)), ((9, 4), (13, 4)),
    ((9, 5), (13, 5)),
];

/// A PTX ISA version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Isa(Pair);

impl Isa {
    pub fn parse(text: &str) -> Option<Self> {
        pair(text).filter(|_| version::is_version(text) && text.matches('.').count() == 1).map(Self)
    }

    /// The listed versions that came with CUDA `cuda` or earlier, newest first.
    pub fn up_to_cuda(cuda: &str) -> impl Iterator<Item = Self> {
        let cuda = pair(cuda);
        RELEASES
            .iter()
            .rev()
            .filter(move |&&(_, since)| Some(since) <= cuda)
            .map(|&(isa, _)| Self(isa))
    }

    /// The newest version of CUDA `cuda`. Unknown for a release beyond the table.
    pub fn of_cuda(cuda: &str) -> Option<Self> {
        Self::up_to_cuda(cuda)
            .next()
            .filter(|_| pair(cuda) <= RELEASES.last().map(|&(_, last)| last))
    }

    /// The oldest CUDA driver that loads this version, if it is listed.
    pub fn oldest_cuda(self) -> Option<String> {
        let (_, (major, minor)) = RELEASES.iter().find(|&&(isa, _)| isa == self.0)?;
        Some(format!("{major}.{minor}"))
    }

    /// The versions that could come next, for drivers that are newer than the table.
    pub fn successors(self) -> [Self; 2] {
        let (major, minor) = self.0;
        [Self((major, minor + 1)), Self((major + 1, 0))]
    }
}

impl std::fmt::Display for Isa {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.0.0, self.0.1)
    }
}

fn pair(text: &str) -> Option<Pair> {
    let parts = version::parts(text);
    Some((*parts.first()?, parts.get(1).copied().unwrap_or(0)))
}

/// Whether a machine loads some PTX.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Loads {
    Yes,
    No(String),
    Unknown(String),
}

impl std::fmt::Display for Loads {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Yes => write!(f, "yes"),
            Self::No(reason) => write!(f, "no: {reason}"),
            Self::Unknown(reason) => write!(f, "unknown: {reason}"),
        }
    }
}

/// The directives that open a PTX file.
#[derive(Debug, PartialEq)]
pub struct Header {
    pub isa: Isa,
    /// Such as `sm_90a`.
    pub target: Option<String>,
}

impl Header {
    pub fn parse(ptx: &str) -> Result<Self, String> {
        let mut words = words(ptx);
        if words.next() != Some(".version") {
            return Err("not PTX: it does not start with a `.version` directive".into());
        }
        let version = words.next().unwrap_or_default();
        let isa = Isa::parse(version).ok_or_else(|| {
            format!(
                "`.version` is followed by `{}`, not MAJOR.MINOR",
                crate::text::one_line(version, 20)
            )
        })?;
        let target = (words.next() == Some(".target")).then(|| {
            words.take_while(|word| !word.starts_with('.')).find(|word| word.starts_with("sm_"))
        });
        Ok(Self { isa, target: target.flatten().map(str::to_owned) })
    }

    /// Whether the machine that `facts` describe loads PTX with this header.
    pub fn loads_on(&self, facts: &Facts) -> Loads {
        let on_device = self.target.as_deref().map_or(Loads::Yes, |name| fits_device(name, facts));
        match (fits_driver(self.isa, facts), on_device) {
            (no @ Loads::No(_), _) | (_, no @ Loads::No(_)) => no,
            (Loads::Yes, answer) | (answer, _) => answer,
        }
    }
}

fn fits_driver(isa: Isa, facts: &Facts) -> Loads {
    let newest = match facts.get("driver.ptx") {
        Some(Value::Absent) => return Loads::No("the driver loads no PTX".into()),
        Some(probed) => Isa::parse(&probed.to_string()),
        None => facts.text("driver.cuda").and_then(Isa::of_cuda),
    };
    match newest {
        Some(newest) if isa <= newest => Loads::Yes,
        Some(newest) => Loads::No(format!("the driver's newest is PTX {newest}")),
        None => Loads::Unknown(facts.describe("driver.ptx")),
    }
}

fn fits_device(target: &str, facts: &Facts) -> Loads {
    /// Jetson Thor is a family of its own. It was 10.1 until CUDA 13 made it 11.0.
    const OLD_THOR: Pair = (10, 1);
    const THOR: Pair = (11, 0);

    let Some(device) = facts.text("gpu.cc").and_then(pair) else {
        return Loads::Unknown(facts.describe("gpu.cc"));
    };
    let name = target.trim_start_matches("sm_");
    let (number, suffix) =
        name.split_at(name.find(|c: char| !c.is_ascii_digit()).unwrap_or(name.len()));
    let wanted = number.parse::<u64>().ok().map(|number| (number / 10, number % 10));
    let fits = match (wanted, suffix) {
        (Some(wanted), "") => wanted <= device,
        (Some(OLD_THOR), "a" | "f") if device == THOR => {
            return Loads::Unknown(format!("{target} is an older name of this device"));
        }
        (Some(wanted), "f") if wanted != OLD_THOR && device != OLD_THOR => {
            wanted.0 == device.0 && wanted <= device
        }
        (Some(wanted), "a" | "f") => wanted == device,
        _ => return Loads::Unknown(format!("the target {target} is not known")),
    };
    if fits {
        Loads::Yes
    } else {
        Loads::No(format!("{target} is not for compute capability {}.{}", device.0, device.1))
    }
}

/// The words of `ptx` outside its comments.
fn words(mut ptx: &str) -> impl Iterator<Item = &str> {
    let is_gap = |c: char| c.is_whitespace() || c == ',' || c == '\0';
    std::iter::from_fn(move || {
        loop {
            ptx = ptx.trim_start_matches(is_gap);
            if let Some(comment) = ptx.strip_prefix("//") {
                ptx = &comment[comment.find(['\n', '\r'])?..];
            } else if let Some(comment) = ptx.strip_prefix("/*") {
                ptx = comment.split_once("*/")?.1;
            } else {
                let first = ptx.chars().next()?.len_utf8();
                let end = ptx[first..]
                    .find(|c| is_gap(c) || c == '/')
                    .map_or(ptx.len(), |end| first + end);
                let word;
                (word, ptx) = ptx.split_at(end);
                return Some(word);
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_first_directive_past_any_comment() {
        let header = Header::parse(
            "// .version 1.0\n/* .version\n2.0 */\r\n.version 8.6// x\n.target debug, sm_90a\n",
        );
        assert_eq!(header, Ok(Header { isa: Isa((8, 6)), target: Some("sm_90a".into()) }));
        for text in [
            "",
            "// .version 8.0",
            "/* .version 8.0",
            ".version eight",
            ".target sm_75\n.version 8.0",
        ] {
            assert!(Header::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_table_has_gaps_and_an_end() {
        assert_eq!(Isa((8, 6)).oldest_cuda().as_deref(), Some("12.7"));
        assert_eq!(Isa((8, 9)).oldest_cuda(), None);
        assert_eq!(Isa::of_cuda("12.6"), Some(Isa((8, 5))));
        assert_eq!(Isa::of_cuda("14.0"), None);
    }

    /// `None` for unknown. An empty `cuda` or `cc` is left out of the facts.
    fn loads(ptx: &str, cuda: &str, cc: &str) -> Option<bool> {
        let mut facts = Facts::default();
        for (name, value) in [("driver.cuda", cuda), ("gpu.cc", cc)] {
            if !value.is_empty() {
                facts.set(name, value);
            }
        }
        match Header::parse(ptx).unwrap().loads_on(&facts) {
            Loads::Yes => Some(true),
            Loads::No(_) => Some(false),
            Loads::Unknown(_) => None,
        }
    }

    #[test]
    fn loading_needs_a_new_enough_driver_and_device() {
        assert_eq!(loads(".version 9.0 .target sm_75", "13.0", "9.0"), Some(true));
        assert_eq!(loads(".version 9.1 .target sm_75", "13.0", "9.0"), Some(false));
        assert_eq!(loads(".version 9.0 .target sm_75", "13.0", "7.0"), Some(false));
        assert_eq!(loads(".version 9.0", "14.0", "9.0"), None);
    }

    #[test]
    fn a_suffix_narrows_the_target_to_a_family_or_one_device() {
        let devices = |target: &str| {
            let ptx = format!(".version 8.8 .target {target}");
            let all = ["8.9", "9.0", "10.0", "10.1", "10.3", "11.0", "12.0", "12.1"].into_iter();
            all.filter(|cc| loads(&ptx, "13.0", cc) == Some(true)).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(devices("sm_103"), "10.3 11.0 12.0 12.1");
        assert_eq!(devices("sm_90a"), "9.0");
        assert_eq!(devices("sm_120a"), "12.0");
        assert_eq!(devices("sm_100f"), "10.0 10.3");
        assert_eq!(devices("sm_101f"), "10.1");
        assert_eq!(devices("sm_121f"), "12.1");
    }

    #[test]
    fn what_is_not_known_is_never_a_yes_and_hides_no_refusal() {
        assert_eq!(loads(".version 8.0 .target sm_90a", "13.0", ""), None);
        assert_eq!(loads(".version 8.0 .target sm_90z", "13.0", "9.0"), None);
        assert_eq!(loads(".version 8.8 .target sm_101a", "13.0", "11.0"), None);
        assert_eq!(loads(".version 9.1 .target sm_90a", "13.0", ""), Some(false));
        assert_eq!(loads(".version 8.0 .target sm_90a", "", "12.0"), Some(false));
    }
}
