//! PTX ISA versions, and the CUDA drivers that load them.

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

    /// Whether the machine that `facts` describe loads PTX with this header, or why that is unknown.
    pub fn loads_on(&self, facts: &Facts) -> Result<bool, String> {
        let newest = match facts.get("driver.ptx") {
            Some(Value::Absent) => return Ok(false),
            Some(probed) => Isa::parse(&probed.to_string()),
            None => facts.text("driver.cuda").and_then(Isa::of_cuda),
        };
        let newest = newest.ok_or_else(|| facts.describe("driver.ptx"))?;
        let needed = self.target.as_deref().and_then(|target| {
            let number = version::parts(target.strip_prefix("sm_")?).pop()?;
            Some((number / 10, number % 10))
        });
        let device = facts.text("gpu.cc").and_then(pair);
        Ok(self.isa <= newest && needed.zip(device).is_none_or(|(needed, device)| needed <= device))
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

    #[test]
    fn loading_needs_a_new_enough_driver_and_device() {
        let loads = |ptx: &str, cuda: &str, cc: &str| {
            let mut facts = Facts::default();
            facts.set("driver.cuda", cuda);
            facts.set("gpu.cc", cc);
            Header::parse(ptx).unwrap().loads_on(&facts)
        };
        assert_eq!(loads(".version 9.0 .target sm_75", "13.0", "9.0"), Ok(true));
        assert_eq!(loads(".version 9.1 .target sm_75", "13.0", "9.0"), Ok(false));
        assert_eq!(loads(".version 9.0 .target sm_75", "13.0", "7.0"), Ok(false));
        assert!(loads(".version 9.0", "14.0", "9.0").is_err());
    }
}
