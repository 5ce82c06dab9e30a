//! What `cost` finds, for people. The text form is written here, and `cost.hbs` fills in the same view.

use std::fmt::{self, Display};

use gpumatrix_matrix::cost::{Cost, ENOUGH_FAILURES, Item, Miss, Point, Replayed, SetupSource};
use gpumatrix_matrix::text::{counted, with_commas};
use indexmap::IndexMap;
use serde::Serialize;

use crate::amounts::{duration, percent};
use crate::explanation::describe;
use crate::markdown::{COMMENT_BYTES, TemplateError, Templates};
use crate::text::table;
use crate::view::{Few, Limits, line};

const WHAT_A_REPLAY_LACKS: &str = "The replay does not know which files each change touched. A real plan runs \
    the tests of changed files on every row, so it catches more of their failures, starts every row, and has less left for others.";

/// Its `prose`, titles and figures are our own words. Names are the user's.
#[derive(Serialize)]
struct CostView {
    title: String,
    prose: Vec<String>,
    tables: Vec<TableView>,
    replays: Vec<ReplayView>,
    caveat: Option<&'static str>,
}

#[derive(Serialize)]
struct TableView {
    title: &'static str,
    columns: Vec<&'static str>,
    lines: Few<LineView>,
}

#[derive(Serialize)]
struct LineView {
    name: String,
    figures: Vec<String>,
}

#[derive(Serialize)]
struct ReplayView {
    prose: Vec<String>,
    misses: Few<MissView>,
}

#[derive(Serialize)]
struct MissView {
    run: String,
    tests: Few<String>,
    rows: Few<String>,
}

struct CostViewer<'a> {
    cost: &'a Cost,
    limits: Limits,
    /// Milliseconds since 1970, for the runs' ages.
    now: u64,
}

pub fn text(cost: &Cost, now: u64) -> String {
    CostViewer { cost, limits: Limits::LEVELS[0], now }.view().to_string()
}

impl Templates {
    pub fn cost(&self, cost: &Cost, now: u64) -> Result<String, TemplateError> {
        self.fitted("cost", COMMENT_BYTES, |limits| CostViewer { cost, limits, now }.view())
    }
}

impl CostViewer<'_> {
    fn view(&self) -> CostView {
        let (cost, breakdown, limits) = (self.cost, &self.cost.breakdown, self.limits);
        let title = match breakdown.rows.len() {
            0 => "No complete full run was found".to_owned(),
            rows => format!(
                "A full run costs {} on {}, of which {} is start-up",
                duration(breakdown.total_ms),
                counted(rows, "row"),
                duration(breakdown.startup_ms)
            ),
        };
        let mut tables = vec![
            self.items("Row", &breakdown.rows, limits.rows, true),
            self.items("Suite", &breakdown.suites, limits.items, true),
            self.items("File", &breakdown.files, limits.items, false),
            self.items("Test", &breakdown.tests, limits.items, false),
            self.trend(),
        ];
        tables.retain(|table| table.lines.total > 0);
        CostView {
            title,
            prose: self.prose(),
            tables,
            replays: cost.replays.iter().map(|replayed| self.replay(replayed)).collect(),
            caveat: cost.replays.iter().any(|it| it.failures > 0).then_some(WHAT_A_REPLAY_LACKS),
        }
    }

    fn prose(&self) -> Vec<String> {
        let mut prose = vec![format!("From {}.", counted(self.cost.runs, "full run"))];
        if self.cost.budgeted_runs > 0 {
            prose.push(format!(
                "Not counted: {}.",
                counted(self.cost.budgeted_runs, "budgeted run")
            ));
        }
        let rows = self.cost.breakdown.rows.iter();
        match rows.filter(|row| row.startup_source == Some(SetupSource::Unknown)).count() {
            0 => {}
            count => prose.push(format!(
                "What it takes to start a job is not known for {}: give them a `startup` in the config.",
                counted(count, "row")
            )),
        }
        prose
    }

    fn items(&self, title: &'static str, items: &[Item], most: usize, starts: bool) -> TableView {
        let mut columns = vec!["Time", "Share", "Trend"];
        columns.extend(starts.then_some("Start-up"));
        let lines = Few::of(items, most, |item| {
            let share = item.ms as f64 * 100.0 / self.cost.breakdown.total_ms.max(1) as f64;
            let mut figures =
                vec![duration(item.ms), format!("{share:.1}%"), change(item.first_ms, item.ms)];
            figures.extend(starts.then(|| duration(item.startup_ms)));
            LineView { name: self.name(item.suite.as_deref(), &item.name), figures }
        });
        TableView { title, columns, lines }
    }

    /// With its suite where there are several.
    fn name(&self, suite: Option<&str>, name: &str) -> String {
        match suite.filter(|_| self.cost.breakdown.suites.len() > 1) {
            Some(suite) => line(&format!("{suite}: {name}")),
            None => line(name),
        }
    }

    /// The first and the last run of each tier.
    fn trend(&self) -> TableView {
        let mut tiers = IndexMap::<_, Vec<&Point>>::new();
        for point in &self.cost.breakdown.trend {
            tiers.entry(point.tier.as_deref().unwrap_or("all rows")).or_default().push(point);
        }
        tiers.retain(|_, points| points.len() > 1);
        let lines = Few::of(tiers, self.limits.items, |(tier, points)| {
            let (first, last) = (points[0], points[points.len() - 1]);
            let of = |it: &Point| format!("{} on {}", duration(it.ms), counted(it.rows, "row"));
            let days = (last.time.saturating_sub(first.time) / 86_400_000) as usize;
            let span = format!("{} in {}", counted(points.len(), "run"), counted(days + 1, "day"));
            let figures = vec![of(first), of(last), change(first.ms, last.ms), span];
            LineView { name: line(tier), figures }
        });
        TableView { title: "Tier", columns: vec!["First run", "Last run", "Trend", "Over"], lines }
    }

    fn replay(&self, replayed: &Replayed) -> ReplayView {
        let Replayed { budget, failures, caught, runs, planned_ms, full_ms, .. } = replayed;
        let mut prose = vec![match failures {
            0 => format!("At {budget}, no run has a new failure and an earlier run to plan from."),
            _ => format!(
                "At {budget}, you would have caught {} of {}; the best fixed rows, {}.",
                with_commas(*caught),
                counted(*failures, "new failure"),
                with_commas(replayed.caught_by_fixed_rows)
            ),
        }];
        if replayed.too_few_to_tell {
            prose.push(format!(
                "That is too few failures to tell: it takes about {ENOUGH_FAILURES}."
            ));
        }
        if replayed.runs_over_budget > 0 {
            prose.push(format!(
                "In {} of {} with a new failure, the guarantees cost more than the budget, so the plans took {} of the full cost.",
                with_commas(replayed.runs_over_budget),
                counted(*runs, "run"),
                percent(*planned_ms, *full_ms)
            ));
        }
        let latest_first = replayed.misses.iter().rev();
        ReplayView {
            prose,
            misses: Few::of(latest_first, self.limits.items * 3, |it| self.miss(it)),
        }
    }

    fn miss(&self, miss: &Miss) -> MissView {
        let name = |test: &String| self.name(Some(&miss.suite), test);
        let shown: Vec<_> = miss.tests.iter().take(self.limits.names.min(3)).map(name).collect();
        MissView {
            run: describe(&miss.run, self.now),
            tests: Few { more: miss.test_count - shown.len(), total: miss.test_count, shown },
            rows: Few::of(&miss.rows, self.limits.names, |row| line(row)),
        }
    }
}

fn change(first_ms: u64, ms: u64) -> String {
    match (first_ms, ms) {
        _ if first_ms == ms => "same".to_owned(),
        (0, _) => "new".to_owned(),
        _ => format!("{:+.0}%", (ms as f64 / first_ms as f64 - 1.0) * 100.0),
    }
}

impl Display for CostView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}.\n{}", self.title, self.prose.join(" "))?;
        for TableView { title, columns, lines } in &self.tables {
            // A name comes last, since it can be long.
            let header = columns.iter().chain([title]).map(|&it| it.to_owned()).collect();
            let body = lines
                .shown
                .iter()
                .map(|it| [&it.figures[..], std::slice::from_ref(&it.name)].concat());
            write!(f, "\n{}", table(&[header].into_iter().chain(body).collect::<Vec<_>>()))?;
            write_more(f, lines.more)?;
        }
        for ReplayView { prose, misses } in &self.replays {
            writeln!(f, "\n{}", prose.join("\n"))?;
            for MissView { run, tests, rows } in &misses.shown {
                writeln!(f, "  missed {tests} on {rows}, at {run}")?;
            }
            write_more(f, misses.more)?;
        }
        self.caveat.map_or(Ok(()), |caveat| writeln!(f, "\n{caveat}"))
    }
}

fn write_more(f: &mut fmt::Formatter<'_>, more: usize) -> fmt::Result {
    match more {
        0 => Ok(()),
        _ => writeln!(f, "  and {} more, which --format json lists", with_commas(more)),
    }
}
