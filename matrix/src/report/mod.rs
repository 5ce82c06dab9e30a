//! What the agent saw in one job: JSON Lines, one [`Record`] each, appended as things happen.
//!
//! A report that lacks its closing record was cut off, so no prefix of one is ever green.

mod read;
mod write;

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use read::read;
pub use write::ReportWriter;

use crate::exit_status::ExitStatus;
use crate::facts::{Device, Facts};
use crate::observation::{Observation, RealMatches};
use crate::plan::{Allotment, Requirement};
use crate::problem::Problem;
use crate::rule::Rule;

/// Version 2 only adds fields, so one reader serves both.
pub const VERSION: u32 = 2;
pub const USUAL_DEFAULT_BRANCHES: [&str; 4] = ["main", "master", "trunk", "develop"];
pub const EXTENSION: &str = "jsonl";
/// Keeps the lines of a report short.
pub const IDS_PER_RECORD: usize = 1000;

/// Sessions are numbered from 0 in the order of their records, and so are a session's tests.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Report(Box<Header>),
    Session(Box<SessionInfo>),
    /// More tests of a session. One that never gets a result is `not_run`.
    Tests {
        session: u32,
        ids: Vec<String>,
        /// The numbers of the tests that carry each pytest marker.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        markers: BTreeMap<String, Vec<u32>>,
        /// For masked ids, by number: the patterns of rules that match the real id differently.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        real_matches: BTreeMap<u32, RealMatches>,
    },
    /// What a plan must know of a session's tests, by their numbers.
    Groups {
        session: u32,
        /// Tests that need each other.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        ties: Vec<Vec<u32>>,
        /// By source file, where the ids do not name it.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        files: BTreeMap<String, Vec<u32>>,
    },
    /// What a sharded session collected, and the part of it that this shard took.
    Share {
        session: u32,
        whole: Digest,
        own: Digest,
    },
    /// `at` is the milliseconds since the report began.
    Start {
        session: u32,
        test: u32,
        at: u64,
    },
    Result(Attempt),
    Problem(Problem),
    /// `exit` is the harness's own status, from the last of its processes that gave one.
    SessionEnd {
        session: u32,
        exit: Option<i32>,
        /// From the start of the command, or the end of the session before, to its first test.
        #[serde(default)]
        startup_ms: u32,
    },
    End(Closing),
}

impl Record {
    pub fn tests(session: u32, ids: Vec<String>, markers: BTreeMap<String, Vec<u32>>) -> Self {
        Self::Tests { session, ids, markers, real_matches: BTreeMap::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Header {
    pub version: u32,
    /// The release that wrote it.
    #[serde(default)]
    pub written_by: String,
    pub row: String,
    pub suite: String,
    pub shard: Option<Shard>,
    pub attempt: u32,
    /// The workflow's job, and the runner that took it. The run is in `origin`.
    #[serde(default)]
    pub job: Option<String>,
    #[serde(default)]
    pub runner: Option<String>,
    /// When the job began, as in [`Origin::time`], if it told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_start: Option<u64>,
    /// How long the probe took. Of the reports of one `run`, only the first counts it.
    #[serde(default)]
    pub probe_ms: u32,
    /// Random. Only a copy of this report has the same.
    #[serde(default)]
    pub invocation: Option<String>,
    /// The suite's, as the config has them.
    #[serde(default)]
    pub epoch: u32,
    #[serde(default)]
    pub runs_to_end: bool,
    /// The config's suites whose `when` was false for this job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped_suites: Vec<String>,
    /// Whether this is a run of `--challenge-skips`, which has no vote.
    #[serde(default)]
    pub is_challenge: bool,
    pub source: Source,
    pub origin: Origin,
    pub command: Vec<String>,
    pub machine: Facts,
    pub devices: Vec<Device>,
    pub expect: Vec<Requirement>,
    /// The rules that the job ran under, for a merge that has no config of its own.
    pub rules: Vec<Rule>,
}

impl Header {
    /// The header of results that say nothing of themselves.
    pub fn bare(row: String, suite: String) -> Self {
        Self {
            version: VERSION,
            written_by: concat!("gpumatrix ", env!("CARGO_PKG_VERSION")).into(),
            row,
            suite,
            shard: None,
            attempt: 1,
            job: None,
            runner: None,
            job_start: None,
            probe_ms: 0,
            invocation: None,
            epoch: 0,
            runs_to_end: false,
            skipped_suites: Vec::new(),
            is_challenge: false,
            source: Source::Unverified,
            origin: Origin::default(),
            command: Vec::new(),
            machine: Facts::default(),
            devices: Vec::new(),
            expect: Vec::new(),
            rules: Vec::new(),
        }
    }
}

/// Where a row's facts came from, from the most trusted to the least.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Probed,
    Declared,
    /// JUnit alone, with no facts.
    Unverified,
}

/// What was tested, when, and on whose behalf.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Origin {
    pub outside_ci: bool,
    pub commit: Option<String>,
    /// The pull request's own commit, where `commit` is a test merge.
    pub head: Option<String>,
    /// Outside CI, a hash of what differs from `commit` in the tracked files, the config aside.
    pub uncommitted: Option<String>,
    pub branch: Option<String>,
    pub default_branch: Option<String>,
    pub pull_request: Option<u64>,
    /// The Actions event, such as `push` or `schedule`.
    pub event: Option<String>,
    pub run_id: Option<u64>,
    /// Milliseconds since 1970.
    pub time: u64,
}

impl Origin {
    /// Whether the results are of code that has been merged: not a pull request's, nor another branch's.
    pub fn is_of_default_branch(&self) -> bool {
        let is_default = |branch: &str| match &self.default_branch {
            Some(default) => branch == default,
            None => {
                self.event.as_deref() == Some("schedule")
                    || USUAL_DEFAULT_BRANCHES.contains(&branch)
            }
        };
        !self.is_proposal() && self.branch.as_deref().is_none_or(is_default)
    }

    /// Whether the code is on no branch yet: a pull request's, a merge queue's, or not committed.
    pub fn is_proposal(&self) -> bool {
        let event = self.event.as_deref().unwrap_or_default();
        self.pull_request.is_some()
            || self.uncommitted.is_some()
            || event.starts_with("pull_request")
            || event == "merge_group"
    }

    /// The commit that `allotment` is for, if the results are known to be of another.
    /// A pull request's head and its test merge count as one.
    pub fn other_commit_of<'a>(&self, allotment: &'a Allotment) -> Option<&'a str> {
        let mut planned = allotment.commit.iter().chain(&allotment.head);
        let is_other = self.commit.is_some() && !planned.any(|sha| self.is_of(sha));
        allotment.commit.as_deref().filter(|_| is_other)
    }

    /// Whether the results are of `sha`, or of its test merge.
    pub fn is_of(&self, sha: &str) -> bool {
        [&self.commit, &self.head].into_iter().flatten().any(|commit| commit == sha)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SessionInfo {
    /// `pytest`, `gtest` or `junit`.
    pub harness: String,
    /// The working folder, from the repository's root.
    pub folder: String,
    pub arguments: Vec<String>,
    /// What this session sees beyond the machine's facts.
    pub python: Facts,
    /// The name of the JUnit file that the session writes as well.
    pub junit: Option<String>,
}

impl SessionInfo {
    /// That of a JUnit file.
    pub fn imported(folder: String, arguments: Vec<String>) -> Self {
        Self { harness: "junit".into(), folder, arguments, ..Self::default() }
    }

    pub fn is_imported(&self) -> bool {
        self.harness == "junit"
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    pub session: u32,
    pub test: u32,
    pub ms: u32,
    /// Whether this follows up the test's last attempt, rather than repeating the test afresh.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retry: bool,
    pub seen: Observation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Closing {
    /// How the command ended, the last time that it ran.
    pub command: Option<ExitStatus>,
    /// How a script ended, if the failed tests of one of its sessions may be why.
    ///
    /// They explain it only while they are not green: otherwise it may have stopped before a later test.
    pub script_failure: Option<ExitStatus>,
}

/// Part `index` of `count`, from 1.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String")]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

impl std::str::FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text
            .split_once('/')
            .and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        match parsed {
            Some((index, count @ ..=1000)) if (1..=count).contains(&index) => {
                Ok(Self { index, count })
            }
            _ => Err("expected I/N with I from 1 to N and N at most 1000, such as 2/4".into()),
        }
    }
}

impl TryFrom<String> for Shard {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// A count and hash of test ids. The digests of the parts add up to the digest of the whole.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Digest {
    pub count: u64,
    pub hash: u64,
}

impl Digest {
    pub fn of<'a>(ids: impl IntoIterator<Item = &'a str>) -> Self {
        ids.into_iter()
            .map(|id| Self { count: 1, hash: xxhash_rust::xxh3::xxh3_64(id.as_bytes()) })
            .sum()
    }
}

impl std::iter::Sum for Digest {
    fn sum<I: Iterator<Item = Self>>(digests: I) -> Self {
        // 53 bits pass unchanged through tools that read every JSON number as a double.
        const MASK: u64 = (1 << 53) - 1;
        digests.fold(Self::default(), |sum, next| Self {
            count: sum.count.saturating_add(next.count),
            hash: sum.hash.wrapping_add(next.hash) & MASK,
        })
    }
}
