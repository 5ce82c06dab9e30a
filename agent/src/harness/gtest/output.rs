//! Writes the report that the user asked for with `--gtest_output` or `GTEST_OUTPUT`.
//!
//! Each process writes its own into our scratch folder. If there was only one, that is the report. Otherwise
//! it is put together from each test's last case, and a case is made up for a test that has none.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use gpumatrix_host::console::say;
use gpumatrix_host::files::write_whole;
use gpumatrix_matrix::observation::{Observation, Outcome};
use gpumatrix_matrix::problem::{Problem, ProblemKind};
use gpumatrix_matrix::report::{Record, ReportWriter};
use gpumatrix_matrix::text::{counted, visible};
use gpumatrix_matrix::verdict::Verdict;
use indexmap::IndexMap;
use quick_xml::escape::escape;
use serde_json::json;

use super::program::{Gtest, find_program};
use super::report::{self, Case, CaseResult, Format};
use crate::harness::event::{Summary, TestSummary};

impl Gtest {
    pub(in crate::harness) fn write_output(&self, summary: &Summary, report: &mut ReportWriter) {
        let Some((format, path)) = self.flags.output().filter(|_| !self.context.is_challenge)
        else {
            return;
        };
        let launches =
            self.scratch.path().join("launches").read_dir().into_iter().flatten().flatten();
        let mut parts: Vec<_> =
            launches.map(|folder| folder.path().join(report::FILE_NAME)).collect();
        parts.sort();
        let has_ranks = self.list.get().is_some_and(|list| list.streams > 1);
        let written = write_whole(&self.destination(format, path), |out| match &parts[..] {
            [only] if !has_ranks && report::read(only, format).is_some() => {
                out.write_all(&std::fs::read(only)?)
            }
            _ => write_suites(&self.suites(format, &parts, summary), format, out),
        });
        if let Err(error) = written {
            report.write(Record::Problem(Problem::new(
                ProblemKind::CommandFailed,
                error.to_string(),
            )));
        }
    }

    /// As GoogleTest chooses it.
    fn destination(&self, format: Format, path: Option<PathBuf>) -> PathBuf {
        let (suite, extension) = (&self.context.suite, format.name());
        let Some(path) = path else { return suite.cwd.join(format!("test_detail.{extension}")) };
        if !path.to_string_lossy().ends_with(std::path::is_separator) {
            return suite.cwd.join(path);
        }
        let program = find_program(suite)
            .map_or_else(|| suite.command[0].clone().into(), |program| program.path);
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        let stem = name.trim_end_matches(".exe");
        let mut file = suite.cwd.join(&path).join(format!("{stem}.{extension}"));
        let mut number = 0;
        while file.exists() {
            number += 1;
            file.set_file_name(format!("{stem}_{number}.{extension}"));
        }
        file
    }

    fn suites(
        &self,
        format: Format,
        parts: &[PathBuf],
        summary: &Summary,
    ) -> IndexMap<String, Vec<Case>> {
        let written = parts.iter().filter_map(|part| report::read(part, format)).flatten();
        let mut written: HashMap<_, _> = written.map(|case| (case.name.clone(), case)).collect();
        let (mut suites, mut made_up) = (IndexMap::<_, Vec<_>>::new(), 0);
        for test in summary.tests.iter().filter(|test| test.verdict != Verdict::LeftOut) {
            let listed = self.list.get().and_then(|list| list.tests.get(test.id.as_str()));
            let suite = listed
                .map_or_else(|| test.id.split('.').next().unwrap_or_default(), |test| &test.suite);
            let (result, message) = conclusion(test, listed.is_some_and(|test| test.is_disabled));
            let case = written
                .remove(&test.id)
                .filter(|case| case.result == result)
                .unwrap_or_else(|| {
                    made_up += usize::from(test.verdict.ran());
                    made_up_case(
                        format,
                        suite,
                        &test.id[suite.len() + 1..],
                        (result, &message),
                        test.elapsed,
                    )
                });
            suites.entry(suite.to_owned()).or_default().push(case);
        }
        for (number, problem) in (1..).zip(&summary.problems) {
            let (name, conclusion) =
                (format!("Problem{number}"), (CaseResult::Failed, problem.as_str()));
            let case = made_up_case(format, "gpumatrix", &name, conclusion, Duration::ZERO);
            suites.entry("gpumatrix".into()).or_default().push(case);
        }
        if made_up > 0 {
            let tests = counted(made_up, "test");
            say(format_args!(
                "GoogleTest's report lacks the properties of {tests}, whose process left no report"
            ));
        }
        suites
    }
}

/// What GoogleTest would have written. It knows nothing of rules, so an expected failure is a failure.
fn conclusion(test: &TestSummary, is_disabled: bool) -> (CaseResult, String) {
    let Observation { outcome, reason, failures, .. } = &test.seen;
    match outcome {
        _ if is_disabled => (CaseResult::Disabled, String::new()),
        _ if test.verdict == Verdict::Flaky => (CaseResult::Passed, String::new()),
        Outcome::Failed => {
            let messages: Vec<_> =
                failures.iter().map(|failure| failure.message.as_str()).collect();
            (CaseResult::Failed, messages.join("\n"))
        }
        Outcome::NotRun => (CaseResult::Failed, "the test did not run".into()),
        Outcome::Skipped | Outcome::SkippedByRule => (CaseResult::Skipped, reason.clone()),
        _ => (CaseResult::Passed, String::new()),
    }
}

fn made_up_case(
    format: Format,
    suite: &str,
    name: &str,
    (result, message): (CaseResult, &str),
    elapsed: Duration,
) -> Case {
    let (status, word) = match result {
        CaseResult::Passed | CaseResult::Failed => ("run", "completed"),
        CaseResult::Skipped => ("run", "skipped"),
        CaseResult::Disabled => ("notrun", "suppressed"),
    };
    let seconds = elapsed.as_secs_f64();
    let source = if format == Format::Json {
        let (status, word, time) =
            (status.to_uppercase(), word.to_uppercase(), format!("{seconds:.3}s"));
        let mut case = json!({"name": name, "classname": suite, "status": status, "result": word, "time": time});
        match result {
            CaseResult::Failed => case["failures"] = json!([{"failure": message, "type": ""}]),
            CaseResult::Skipped => case["skipped"] = json!([{"message": message}]),
            _ => {}
        }
        case.to_string()
    } else {
        let message = in_xml(message);
        let child = match result {
            CaseResult::Failed => {
                format!(r#"<failure message="{message}" type="">{message}</failure>"#)
            }
            CaseResult::Skipped => format!(r#"<skipped message="{message}"/>"#),
            _ => String::new(),
        };
        let names = format!(r#"name="{}" classname="{}""#, in_xml(name), in_xml(suite));
        format!(
            r#"<testcase {names} status="{status}" result="{word}" time="{seconds:.3}">{child}</testcase>"#
        )
    };
    Case { name: format!("{suite}.{name}"), result, source }
}

fn in_xml(text: &str) -> String {
    escape(visible(text)).replace('\n', "&#x0A;")
}

/// The attributes or keys that open a suite, or the whole report.
fn header(name: &str, cases: &[&Case], format: Format) -> String {
    let count = |result| cases.iter().filter(|case| case.result == result).count();
    let (tests, failures, disabled) =
        (cases.len(), count(CaseResult::Failed), count(CaseResult::Disabled));
    match format {
        Format::Xml => {
            format!(
                r#"name="{}" tests="{tests}" failures="{failures}" disabled="{disabled}" errors="0""#,
                in_xml(name)
            )
        }
        Format::Json => {
            format!(
                r#""name": {}, "tests": {tests}, "failures": {failures}, "disabled": {disabled}, "errors": 0"#,
                json!(name)
            )
        }
    }
}

fn write_suites(
    suites: &IndexMap<String, Vec<Case>>,
    format: Format,
    out: &mut dyn Write,
) -> io::Result<()> {
    let each = suites.iter().map(|(name, cases)| {
        let sources: Vec<_> = cases.iter().map(|case| case.source.as_str()).collect();
        let header = header(name, &Vec::from_iter(cases), format);
        match format {
            Format::Xml => {
                format!("  <testsuite {header}>\n    {}\n  </testsuite>", sources.join("\n    "))
            }
            Format::Json => {
                format!("  {{{header}, \"testsuite\": [\n    {}\n  ]}}", sources.join(",\n    "))
            }
        }
    });
    let (each, header) = (
        each.collect::<Vec<_>>(),
        header("AllTests", &suites.values().flatten().collect::<Vec<_>>(), format),
    );
    match format {
        Format::Xml => {
            writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
            writeln!(out, "<testsuites {header}>\n{}\n</testsuites>", each.join("\n"))
        }
        Format::Json => writeln!(out, "{{{header}, \"testsuites\": [\n{}\n]}}", each.join(",\n")),
    }
}
