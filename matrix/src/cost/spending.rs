//! What a full run costs, by the last complete run of each suite on each row, as a budget counts it.
//!
//! The first such run is kept too. So a trend compares like with like, even where rows have come and gone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use schemars::JsonSchema;
use serde::Serialize;

use crate::config::Config;
use crate::matrix::{Matrix, Role, Suite};
use crate::test_id;

/// Each list has the most costly first.
#[derive(Default, Serialize, JsonSchema)]
pub struct Breakdown {
    /// Of a run of all rows, with start-up.
    pub total_ms: u64,
    pub startup_ms: u64,
    pub rows: Vec<Item>,
    pub suites: Vec<Item>,
    /// A test whose file is not known counts under its class.
    pub files: Vec<Item>,
    pub tests: Vec<Item>,
    /// Oldest first.
    pub trend: Vec<Point>,
}

/// A row, suite, file or test.
#[derive(Default, Serialize, JsonSchema)]
pub struct Item {
    pub name: String,
    /// That of a file or a test.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suite: Option<String>,
    /// With start-up.
    pub ms: u64,
    /// The time before the first test. A row's has that of its job too.
    pub startup_ms: u64,
    /// For a row, how its job's part of the start-up is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup_source: Option<SetupSource>,
    /// `ms` in the first complete runs of the same rows, and 0 if it was not there.
    pub first_ms: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SetupSource {
    Measured,
    Configured,
    Unknown,
}

/// What one run cost. What it did not complete counts as in the run before.
#[derive(Serialize, JsonSchema)]
pub struct Point {
    /// Milliseconds since 1970.
    pub time: u64,
    pub commit: Option<String>,
    pub tier: Option<String>,
    pub rows: usize,
    pub ms: u64,
}

#[derive(Default)]
pub(super) struct Spending {
    rows: BTreeMap<String, RowTimes>,
    trend: Vec<Point>,
}

#[derive(Default)]
struct RowTimes {
    setup_ms: Option<Span<u32>>,
    suites: BTreeMap<String, Span<Rc<SuiteTimes>>>,
}

struct Span<T> {
    first: T,
    last: T,
}

/// One suite on one row.
struct SuiteTimes {
    tier: Option<String>,
    tests: Rc<[Test]>,
    /// For each test, if the row has it.
    ms: Vec<Option<u32>>,
    startup_ms: u64,
    total_ms: u64,
}

struct Test {
    id: String,
    file: String,
}

impl<T: Clone> Span<T> {
    fn extended(span: Option<Self>, last: T) -> Self {
        Self { first: span.map_or_else(|| last.clone(), |span| span.first), last }
    }
}

impl Spending {
    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn add(&mut self, matrix: &Matrix, config: &Config) {
        for suite in &matrix.suites {
            self.add_suite(matrix, suite);
        }
        for row in &matrix.rows {
            if let Some((times, ms)) = self.rows.get_mut(&row.id).zip(row.setup_ms) {
                times.setup_ms = Some(Span::extended(times.setup_ms.take(), ms));
            }
        }
        if matrix.is_partial {
            return;
        }
        if matrix.planned {
            self.forget_what_is_gone(matrix);
        }
        let rows = matrix.rows.iter().filter(|row| row.role != Role::Extra);
        let costs: Option<Vec<_>> = rows.map(|row| self.row_ms(&row.id, config)).collect();
        if let Some(costs) = costs.filter(|costs| !costs.is_empty()) {
            self.trend.push(Point {
                time: matrix.origin.time,
                commit: matrix.origin.commit.clone(),
                tier: matrix.tier.clone(),
                rows: costs.len(),
                ms: costs.iter().sum(),
            });
        }
    }

    fn add_suite(&mut self, matrix: &Matrix, suite: &Suite) {
        let tests = tests_of(suite);
        for (row, column) in matrix.columns_by_row(suite) {
            if matrix.row(column).role == Role::Extra || !matrix.is_complete(suite, column) {
                continue;
            }
            let ms: Vec<_> = column.cells.iter().map(|it| it.result().map(|_| it.ms)).collect();
            let startup_ms = u64::from(column.startup_ms);
            let total_ms = startup_ms + ms.iter().flatten().copied().map(u64::from).sum::<u64>();
            let (tier, tests) = (matrix.tier.clone(), tests.clone());
            let times = Rc::new(SuiteTimes { tier, tests, ms, startup_ms, total_ms });
            let suites = &mut self.rows.entry(row.to_owned()).or_default().suites;
            let span = Span::extended(suites.remove(&suite.name), times);
            suites.insert(suite.name.clone(), span);
        }
    }

    /// The rows that the tier's plan no longer has, and the suites that a complete row no longer runs.
    fn forget_what_is_gone(&mut self, matrix: &Matrix) {
        for (id, times) in &mut self.rows {
            let row = matrix.rows.iter().find(|row| row.id == *id);
            if row.is_some_and(|row| !row.problems.is_empty()) {
                continue;
            }
            times.suites.retain(|name, span| {
                let has_row = |suite| matrix.columns_by_row(suite).any(|(row, _)| row == id);
                span.last.tier != matrix.tier || matrix.suite(name).is_some_and(has_row)
            });
        }
        self.rows.retain(|_, times| !times.suites.is_empty());
    }

    /// With start-up. `None` if no suite has been complete on it.
    pub(super) fn row_ms(&self, id: &str, config: &Config) -> Option<u64> {
        Some(self.rows.get(id)?.item(id, config).ms)
    }

    pub(super) fn into_breakdown(self, config: &Config) -> Breakdown {
        let (mut suites, mut files, mut tests) =
            (Sums::default(), Sums::default(), Sums::default());
        let all = || self.rows.values().flat_map(|row| &row.suites);
        for (suite, Span { first, last }) in all() {
            let item = suites.item(None, suite);
            item.ms += last.total_ms;
            item.startup_ms += last.startup_ms;
            item.first_ms += first.total_ms;
            for (test, ms) in last.each() {
                files.item(Some(suite), &test.file).ms += ms;
                tests.item(Some(suite), &test.id).ms += ms;
            }
        }
        for (suite, Span { first, .. }) in all() {
            for (test, ms) in first.each() {
                files.add_to_first(suite, &test.file, ms);
                tests.add_to_first(suite, &test.id, ms);
            }
        }
        let rows = by_cost(self.rows.iter().map(|(id, row)| row.item(id, config)));
        Breakdown {
            total_ms: rows.iter().map(|row| row.ms).sum(),
            startup_ms: rows.iter().map(|row| row.startup_ms).sum(),
            rows,
            suites: by_cost(suites.0.into_values()),
            files: by_cost(files.0.into_values()),
            tests: by_cost(tests.0.into_values()),
            trend: self.trend,
        }
    }
}

impl RowTimes {
    fn item(&self, id: &str, config: &Config) -> Item {
        let configured = super::configured_startup(config, id).map(|it| it.as_millis() as u64);
        let (first_ms, ms, source) = match (&self.setup_ms, configured) {
            (Some(span), _) => (span.first.into(), span.last.into(), SetupSource::Measured),
            (None, Some(ms)) => (ms, ms, SetupSource::Configured),
            (None, None) => (0, 0, SetupSource::Unknown),
        };
        let mut item = Item {
            name: id.into(),
            suite: None,
            ms,
            startup_ms: ms,
            startup_source: Some(source),
            first_ms,
        };
        for Span { first, last } in self.suites.values() {
            item.ms += last.total_ms;
            item.startup_ms += last.startup_ms;
            item.first_ms += first.total_ms;
        }
        item
    }
}

impl SuiteTimes {
    fn each(&self) -> impl Iterator<Item = (&Test, u64)> {
        self.tests.iter().zip(&self.ms).filter_map(|(test, &ms)| Some((test, ms?.into())))
    }
}

fn tests_of(suite: &Suite) -> Rc<[Test]> {
    let each = suite.files.iter().flat_map(|(file, tests)| tests.iter().map(move |&it| (it, file)));
    let sources: HashMap<_, _> = each.collect();
    let tests = suite.tests.iter().enumerate().map(|(number, id)| {
        let file = sources.get(&number).map(|file| file.as_str()).or_else(|| test_id::file(id));
        Test { id: id.clone(), file: file.unwrap_or_else(|| test_id::group(id)).to_owned() }
    });
    tests.collect()
}

/// Items by their suite and name.
#[derive(Default)]
struct Sums<'a>(foldhash::HashMap<(Option<&'a str>, &'a str), Item>);

impl<'a> Sums<'a> {
    fn item(&mut self, suite: Option<&'a str>, name: &'a str) -> &mut Item {
        let new = || Item { name: name.into(), suite: suite.map(str::to_owned), ..Item::default() };
        self.0.entry((suite, name)).or_insert_with(new)
    }

    /// What is gone costs nothing now, and gets no item.
    fn add_to_first(&mut self, suite: &'a str, name: &'a str, ms: u64) {
        if let Some(item) = self.0.get_mut(&(Some(suite), name)) {
            item.first_ms += ms;
        }
    }
}

fn by_cost(items: impl Iterator<Item = Item>) -> Vec<Item> {
    let mut items: Vec<_> = items.collect();
    items.sort_by(|a, b| {
        (Reverse(a.ms), &a.suite, &a.name).cmp(&(Reverse(b.ms), &b.suite, &b.name))
    });
    items
}
