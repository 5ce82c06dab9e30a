//! What a budgeted plan guarantees, on seeded fleets with made-up histories.

use std::collections::HashSet;
use std::fmt::Write;

use gpumatrix_matrix::budget::{ChangedFiles, Experience, NoHistory, Request, allot};
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::matrix::{FaultLog, Matrix};
use gpumatrix_matrix::plan::{Allotment, Choice};
use gpumatrix_matrix::verdict::Verdict;
use proptest::prelude::*;
use serde_json::json;

use crate::support::{merged_under, parsed, seeded};

/// A project. Row 0 always votes.
#[derive(Clone, Debug)]
struct Fleet {
    /// For each row: whether it votes, its start-up in seconds, and how much slower it is.
    rows: Vec<(bool, u32, u32)>,
    /// For each test: its file, its milliseconds, and for each row a number that picks its outcome.
    tests: Vec<(u8, u32, Vec<u8>)>,
}

fn fleets() -> impl Strategy<Value = Fleet> {
    (2..9_usize).prop_flat_map(|rows| {
        let row = (prop::bool::weighted(0.8), prop_oneof![Just(0), 1..20_u32], 1..4_u32);
        let test = (0..6_u8, 1..3000_u32, prop::collection::vec(0..16_u8, rows));
        (prop::collection::vec(row, rows), prop::collection::vec(test, 5..60)).prop_map(
            |(mut rows, tests)| {
                rows[0].0 = true;
                // A suite that runs nothing on a row is incomplete there.
                let filler = (0, 10, vec![15; rows.len()]);
                Fleet { rows, tests: [vec![filler], tests].concat() }
            },
        )
    })
}

impl Fleet {
    fn even(rows: usize, sizes: &[usize]) -> Self {
        let files = (0..).zip(sizes).flat_map(|(file, &size)| std::iter::repeat_n(file, size));
        Self {
            rows: vec![(true, 0, 1); rows],
            tests: files.map(|file| (file, 1000, vec![15; rows])).collect(),
        }
    }

    fn id(&self, test: usize) -> String {
        format!("tests/d{}/test_{}.py::t{test:04}", self.tests[test].0 % 2, self.tests[test].0)
    }

    fn outcome(&self, test: usize, row: usize) -> Option<&'static str> {
        match self.tests[test].2[row] {
            0 => None,
            1 | 2 => Some("skipped"),
            3 => Some("xfailed"),
            4 => Some("failed"),
            _ => Some("passed"),
        }
    }

    fn ms(&self, test: usize, row: usize) -> u64 {
        let ran = self.outcome(test, row).is_some_and(|outcome| outcome != "skipped");
        if ran { u64::from(self.tests[test].1 * self.rows[row].2) } else { 0 }
    }

    fn cells(&self) -> impl Iterator<Item = (usize, usize)> {
        let all =
            (0..self.tests.len()).flat_map(|test| (0..self.rows.len()).map(move |row| (test, row)));
        all.filter(|&(test, row)| self.outcome(test, row).is_some())
    }

    fn config(&self, more: &str) -> Config {
        let mut text = "rows:\n".to_owned();
        for (number, (votes, startup, _)) in self.rows.iter().enumerate() {
            let startup =
                if *startup > 0 { format!(", startup: {startup}s") } else { String::new() };
            writeln!(text, "- {{id: r{number}, required: {votes}{startup}}}").unwrap();
        }
        parsed(&format!("{text}{more}")).unwrap()
    }

    fn matrix(&self, time: u64, config: &Config) -> Matrix {
        let reports = (0..self.rows.len()).map(|row| {
            let tests: Vec<_> =
                (0..self.tests.len()).filter(|&test| self.outcome(test, row).is_some()).collect();
            let named: Vec<_> = tests
                .iter()
                .map(|&test| format!("{} <{test}>", self.outcome(test, row).unwrap()))
                .collect();
            let header = json!({"origin": {"commit": "aaa", "time": time}});
            let report = crate::support::report(
                &format!("r{row}"),
                header,
                &named.iter().map(String::as_str).collect::<Vec<_>>(),
            );
            let records = report.lines().map(|line| {
                let mut record: serde_json::Value = serde_json::from_str(line).unwrap();
                if record.get("tests").is_some() {
                    record["tests"]["ids"] = tests.iter().map(|&test| self.id(test)).collect();
                } else if let Some(number) = record["result"]["test"].as_u64() {
                    record["result"]["ms"] = self.ms(tests[number as usize], row).into();
                }
                record.to_string() + "\n"
            });
            (format!("r{row}.jsonl"), records.collect::<String>())
        });
        merged_under(config, &reports.collect::<Vec<_>>()).unwrap()
    }
}

fn experience_of(matrices: &[&Matrix], config: &Config) -> Experience {
    let mut experience = Experience::new(&config.plan(None).unwrap().unwrap());
    for matrix in matrices {
        experience.add_results(matrix);
        experience.fault_log.add(matrix);
    }
    experience
}

fn plan(
    experience: &Experience,
    config: &Config,
    budget: &str,
    seed: &str,
    changed: &[&str],
) -> Allotment {
    let changed = ChangedFiles::new(changed.iter().copied());
    let request =
        Request { budget: budget.parse().unwrap(), seed, commit: None, changed: &changed };
    allot(experience, &config.plan(None).unwrap().unwrap(), config, &request).unwrap()
}

fn choice(allotment: &Allotment, id: &str, row: usize) -> Choice {
    let suite = &allotment.suites[0];
    let cell = suite.rows.get(&format!("r{row}")).zip(suite.tests.iter().position(|own| own == id));
    cell.map_or(Choice::Unknown, |(choices, test)| choices.get(test))
}

/// Whether a job would start the cell.
fn runs(allotment: &Allotment, id: &str, row: usize) -> bool {
    !allotment.is_idle(&format!("r{row}")) && choice(allotment, id, row) != Choice::Spared
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn every_test_runs_where_it_is_expected_to_pass_and_tied_tests_together(
        fleet in fleets(), percent in 1..60_u32, seed in 0..99_u32,
    ) {
        let config = fleet.config("");
        let mut matrix = fleet.matrix(1, &config);
        let tied: Vec<_> = (0..matrix.suites[0].tests.len()).step_by(4).collect();
        let tied_ids: HashSet<_> = tied.iter().map(|&test| matrix.suites[0].tests[test].clone()).collect();
        matrix.suites[0].ties = vec![tied];
        let allotment = plan(&experience_of(&[&matrix], &config), &config, &format!("{percent}%"), &seed.to_string(), &[]);

        for test in 0..fleet.tests.len() {
            let rows_where = |votes: bool, outcomes: &[&str]| -> Vec<usize> {
                let fits = |&row: &usize| fleet.rows[row].0 == votes && outcomes.contains(&fleet.outcome(test, row).unwrap_or(""));
                (0..fleet.rows.len()).filter(fits).collect()
            };
            let ran = ["passed", "failed", "xfailed"];
            let places = [rows_where(true, &["passed"]), rows_where(true, &ran), rows_where(false, &ran)];
            if let Some(best) = places.iter().find(|rows| !rows.is_empty()) {
                prop_assert!(best.iter().any(|&row| runs(&allotment, &fleet.id(test), row)), "test {}", test);
            }
        }
        for row in 0..fleet.rows.len() {
            let members = (0..fleet.tests.len()).filter(|&test| tied_ids.contains(&fleet.id(test)) && fleet.ms(test, row) > 0);
            prop_assert!(members.map(|test| runs(&allotment, &fleet.id(test), row)).collect::<HashSet<_>>().len() <= 1);
        }
    }

    #[test]
    fn it_spends_the_budget_and_no_more_unless_the_guarantees_cost_more(fleet in fleets(), percent in 1..=100_u64) {
        let config = fleet.config("");
        let experience = experience_of(&[&fleet.matrix(1, &config)], &config);
        let allotment = plan(&experience, &config, &format!("{percent}%"), "s", &[]);
        let startup = |row: usize| u64::from(fleet.rows[row].1) * 1000;
        let started = || (0..fleet.rows.len()).filter(|row| !allotment.is_idle(&format!("r{row}")));
        let (planned, spared): (Vec<_>, Vec<_>) = fleet.cells().partition(|&(test, row)| runs(&allotment, &fleet.id(test), row));
        let ms = |cells: &[(usize, usize)]| cells.iter().map(|&(test, row)| fleet.ms(test, row)).sum::<u64>();
        let spent = ms(&planned) + started().map(startup).sum::<u64>();
        let full = ms(&planned) + ms(&spared) + (0..fleet.rows.len()).map(startup).sum::<u64>();
        prop_assert_eq!((allotment.planned_ms, allotment.full_ms), (spent, full));

        let budget = full * percent / 100;
        prop_assert_eq!(allotment.is_over_budget(), spent > budget);
        if spent > budget {
            prop_assert!(planned.iter().all(|&(test, row)| choice(&allotment, &fleet.id(test), row) != Choice::Drawn));
        }
        for &(test, row) in spared.iter().filter(|&&(test, row)| fleet.ms(test, row) > 0) {
            let price = fleet.ms(test, row) + if started().any(|own| own == row) { 0 } else { startup(row) };
            prop_assert!(spent + price > budget, "test {} would have fitted on row {}", test, row);
        }
    }

    #[test]
    fn changed_files_and_everywhere_rules_run_on_every_row(fleet in fleets(), seed in 0..99_u32) {
        let config = fleet.config("rules: [{tests: tests/d0/test_2.py, everywhere: true}]");
        let experience = experience_of(&[&fleet.matrix(1, &config)], &config);
        let allotment = plan(&experience, &config, "5%", &seed.to_string(), &["tests/d0/test_4.py", "tests/d1/conftest.py"]);
        for (test, row) in fleet.cells().filter(|&(test, _)| fleet.tests[test].0 != 0) {
            prop_assert!(runs(&allotment, &fleet.id(test), row));
        }
        let allotment = plan(&experience, &config, "5%", &seed.to_string(), &["tests/test_new.py"]);
        prop_assert!(allotment.idle_rows.is_empty());
    }

    #[test]
    fn what_the_history_does_not_know_runs(fleet in fleets()) {
        let config = fleet.config("");
        let mut matrix = fleet.matrix(1, &config);
        matrix.rows[1].id = "gone".into();
        let allotment = plan(&experience_of(&[&matrix], &config), &config, "5%", "s", &[]);
        prop_assert!((0..fleet.tests.len()).all(|test| runs(&allotment, &fleet.id(test), 1)));

        let more = fleet.config("suites: {default: {}, new: {}}");
        prop_assert!(plan(&experience_of(&[&fleet.matrix(1, &config)], &more), &more, "5%", "s", &[]).idle_rows.is_empty());
    }

    #[test]
    fn cells_whose_rule_changed_run(fleet in fleets()) {
        let old = fleet.config("rules: [{tests: tests/d1/test_1.py, flaky: row.id == \"r1\"}, {tests: tests/d0/test_2.py, flaky: true}]");
        let new = fleet.config("rules:\n- {tests: tests/d0/test_2.py, flaky: true, reason: moved}\n- {tests: tests/d1/test_3.py, xfail: row.id == \"r0\"}");
        let allotment = plan(&experience_of(&[&fleet.matrix(1, &old)], &new), &new, "5%", "s", &[]);
        for (test, row) in fleet.cells() {
            let has_changed = matches!((fleet.tests[test].0, row), (1, 1) | (3, 0));
            prop_assert_eq!(choice(&allotment, &fleet.id(test), row) == Choice::RuleChanged, has_changed);
            prop_assert!(!has_changed || runs(&allotment, &fleet.id(test), row));
        }
    }

    #[test]
    fn what_failed_in_this_pull_request_runs_until_it_passes(first in fleets(), shift in 1..16_u8) {
        let config = first.config("");
        let (mut main, mut second) = (first.clone(), first.clone());
        for (main, second) in main.tests.iter_mut().zip(&mut second.tests).skip(1) {
            main.2.fill(15);
            for outcome in &mut second.2 {
                *outcome = (*outcome + shift) % 16;
            }
        }
        let mut experience = experience_of(&[&main.matrix(1, &config)], &config);
        experience.add_run_of_pull_request(&first.matrix(2, &config));
        experience.add_run_of_pull_request(&second.matrix(3, &config));
        let allotment = plan(&experience, &config, "5%", "s", &[]);
        for (test, row) in main.cells() {
            let is_open = matches!(
                (first.outcome(test, row), second.outcome(test, row)),
                (_, Some("failed")) | (Some("failed"), None | Some("skipped" | "xfailed"))
            );
            prop_assert_eq!(choice(&allotment, &main.id(test), row) == Choice::FailedInPullRequest, is_open);
            prop_assert!(!is_open || runs(&allotment, &main.id(test), row));
        }
    }

    #[test]
    fn no_history_is_a_full_run_and_so_is_one_of_another_epoch_or_of_budgeted_runs(fleet in fleets(), percent in 1..100_u32) {
        let (config, raised) = (fleet.config(""), fleet.config("suites: {default: {epoch: 1}}"));
        let (budget, changed) = (format!("{percent}%").parse().unwrap(), ChangedFiles::default());
        let request = Request { budget, seed: "s", commit: None, changed: &changed };
        let of = |matrices: &[&Matrix], config: &Config| {
            allot(&experience_of(matrices, config), &config.plan(None).unwrap().unwrap(), config, &request)
        };
        let mut matrix = fleet.matrix(1, &config);
        prop_assert!(of(&[&matrix], &config).is_ok());
        prop_assert_eq!(of(&[], &config), Err(NoHistory));
        prop_assert_eq!(of(&[&matrix], &raised), Err(NoHistory));
        for passed in matrix.results.iter_mut().filter(|it| it.verdict() == Verdict::Passed) {
            passed.judgement.verdict = Verdict::LeftOut;
        }
        prop_assert_eq!(of(&[&matrix], &config), Err(NoHistory));
    }

    #[test]
    fn the_same_inputs_and_seed_give_the_same_plan(fleet in fleets(), seed in ".{0,8}") {
        let config = fleet.config("");
        let once = || plan(&experience_of(&[&fleet.matrix(1, &config)], &config), &config, "40%", &seed, &[]);
        prop_assert_eq!(once(), once());
    }
}

proptest! {
    #![proptest_config(seeded(20))]

    #[test]
    fn on_a_quiet_history_sixteen_seeds_at_a_quarter_reach_nearly_every_cell(
        rows in 4..20_usize,
        sizes in prop::collection::vec(prop_oneof![1..4_usize, 5..40_usize, 150..300_usize], 4..12),
        slow in 1..100_u32,
        startup in 0..3_u32,
    ) {
        let mut fleet = Fleet::even(rows, &[&sizes[..], &[100]].concat());
        for test in fleet.tests.iter_mut().filter(|test| test.0 % 3 == 0) {
            test.1 *= slow;
        }
        let row_seconds = fleet.tests.iter().map(|test| test.1 / 1000).sum::<u32>();
        fleet.rows.fill((true, row_seconds * startup / 10, 1));
        let config = fleet.config("");
        let experience = experience_of(&[&fleet.matrix(1, &config)], &config);
        let mut reached = HashSet::new();
        for seed in 0..16 {
            let allotment = plan(&experience, &config, "25%", &seed.to_string(), &[]);
            for (row, choices) in allotment.suites[0].rows.iter().filter(|(row, _)| !allotment.is_idle(row)) {
                reached.extend((0..choices.0.len()).filter(|&test| choices.get(test).is_planned()).map(|test| (row.clone(), test)));
            }
        }
        let share = reached.len() as f64 / fleet.cells().count() as f64;
        prop_assert!(share >= 0.95, "{}", share);
    }

    #[test]
    fn wherever_the_faults_have_been_no_cell_has_no_chance(
        rows in 3..7_usize,
        sizes in prop::collection::vec(2..12_usize, 2..5),
        faults in prop::collection::vec(any::<(prop::sample::Index, prop::sample::Index)>(), 1..12),
    ) {
        let quiet = Fleet::even(rows, &sizes);
        let (config, mut log) = (quiet.config(""), FaultLog::default());
        for (time, (test, row)) in (1..).zip(faults) {
            let mut fleet = quiet.clone();
            fleet.tests[test.index(quiet.tests.len())].2[row.index(rows)] = 4;
            log.add_run(&fleet.matrix(time, &config));
        }
        let latest = Matrix { fault_log: Some(log), ..quiet.matrix(99, &config) };
        let experience = experience_of(&[&latest], &config);
        let mut unreached: Vec<_> = quiet.cells().collect();
        for seed in 0..300 {
            let allotment = plan(&experience, &config, "40%", &seed.to_string(), &[]);
            unreached.retain(|&(test, row)| !runs(&allotment, &quiet.id(test), row));
            if unreached.is_empty() {
                break;
            }
        }
        prop_assert_eq!(unreached, []);
    }
}

#[test]
fn only_a_suite_with_junit_in_its_config_runs_whole() {
    let fleet = Fleet::even(8, &[10, 10]);
    let config = fleet.config("suites: {default: {junit: out.xml}}");
    let allotment =
        plan(&experience_of(&[&fleet.matrix(1, &config)], &config), &config, "25%", "s", &[]);
    let counts =
        (0..8).map(|row| (0..20).filter(|&test| runs(&allotment, &fleet.id(test), row)).count());
    assert_eq!(counts.filter(|&count| count > 0).collect::<Vec<_>>(), [20, 20]);
}

#[test]
fn faults_long_ago_draw_their_family_to_their_row_and_every_cell_keeps_a_chance() {
    let quiet = Fleet::even(8, &[40, 40, 40]);
    let config = quiet.config("");
    let mut log = FaultLog::default();
    for run in 0..60 {
        let mut fleet = quiet.clone();
        if run < 12 {
            fleet.tests[run].2[5] = 4;
        }
        log.add_run(&fleet.matrix(run as u64 + 1, &config));
    }
    let latest = Matrix { fault_log: Some(log), ..quiet.matrix(61, &config) };
    let experience = experience_of(&[&latest], &config);
    let mut counts = vec![[0; 8]; 3];
    for seed in 0..10 {
        let allotment = plan(&experience, &config, "25%", &seed.to_string(), &[]);
        for (test, row) in
            quiet.cells().filter(|&(test, row)| runs(&allotment, &quiet.id(test), row))
        {
            counts[test / 40][row] += 1;
        }
    }
    assert!(counts[0][5] > 3 * counts[0][0] && counts[0][5] > 360, "{counts:?}");
    assert!(counts.iter().flatten().all(|&count| count > 0), "{counts:?}");
}

#[test]
fn a_failure_that_stays_is_one_fault() {
    let mut fleet = Fleet::even(3, &[4]);
    (fleet.tests[0].2[1], fleet.tests[1].2[1], fleet.tests[2].2[2]) = (4, 4, 3);
    let (config, mut log) = (fleet.config(""), FaultLog::default());
    for time in [3, 1, 2] {
        log.add(&fleet.matrix(time, &config));
    }
    let mut faults: Vec<_> =
        log.faults.iter().map(|fault| (fault.time, fault.rows.join(" "), fault.tests)).collect();
    faults.sort();
    assert_eq!(faults, [(1, "r1".to_owned(), 2), (1, "r2".to_owned(), 1)]);
}

#[test]
fn a_suites_when_is_asked_again_since_it_may_have_changed() {
    let mut fleet = Fleet::even(4, &[8]);
    fleet.rows.fill((true, 60, 1));
    let config_with =
        |when: &str| fleet.config(&format!("suites: {{default: {{}}, more: {{when: '{when}'}}}}"));
    let mut matrix = fleet.matrix(1, &fleet.config(""));
    for row in &mut matrix.rows {
        row.machine.known.insert("os".into(), "linux".into());
        row.skipped_suites = vec!["more".into()];
    }
    let allot = |matrix: &Matrix, when: &str| {
        let config = config_with(when);
        plan(&experience_of(&[matrix], &config), &config, "25%", "s", &[])
    };
    assert_eq!(allot(&matrix, r#"os == "windows""#).idle_rows.len(), 3);
    assert_eq!(allot(&matrix, r#"os == "linux""#).idle_rows.len(), 0);

    let mut more = matrix.suites[0].clone();
    more.name = "more".into();
    matrix.suites.push(more);
    assert!(allot(&matrix, r#"os == "linux""#).suite("more").is_some());
    let switched_off = allot(&matrix, r#"os == "windows""#);
    assert!(switched_off.suite("more").is_none() && switched_off.idle_rows.len() == 3);
    // Only a job knows its variables.
    assert!(allot(&matrix, r#"env("NIGHT") == "1""#).idle_rows.is_empty());
}

#[test]
fn a_run_that_spared_one_of_two_suites_does_not_hide_its_older_results() {
    let fleet = Fleet::even(4, &[8]);
    let config = fleet.config("");
    let mut full = fleet.matrix(1, &config);
    let mut more = full.suites[0].clone();
    more.name = "more".into();
    full.suites.push(more);
    let mut spared = fleet.clone();
    spared.tests[0].2.fill(1);
    let mut budgeted = spared.matrix(2, &config);
    for result in budgeted.results.iter_mut().filter(|it| it.verdict() == Verdict::Skipped) {
        result.judgement.verdict = Verdict::LeftOut;
    }
    let mut whole = budgeted.suites[0].clone();
    for column in &mut whole.columns {
        column.cells[0] = column.cells[1];
    }
    budgeted.suites[0].name = "more".into();
    budgeted.suites.insert(0, whole);
    let allotment = plan(&experience_of(&[&budgeted, &full], &config), &config, "25%", "s", &[]);
    assert_eq!(allotment.suite("more").map(|suite| suite.rows.len()), Some(4));
}
