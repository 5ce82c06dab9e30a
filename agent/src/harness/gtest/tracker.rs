//! Follows one process's notices, and works out each test's result.
//!
//! A pass is known at once. For any other test the stream does not say whether it failed or was skipped,
//! so it waits until the process has ended. Then the first of these that applies decides:
//!
//! 1. The program's report.
//! 2. Its suite's end: nothing failed in a suite that passed, and something did in one that did not.
//! 3. The fixed words with which GoogleTest's own assertions open, unless the console shows a skip.
//!
//! If none does, the result is inconclusive, and the dispatcher runs the test again to find out.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use gpumatrix_matrix::observation::{Failure, Observation, Outcome, Phase};

use super::console::{Banner, Console};
use super::listing::{TestList, listed};
use super::report::{Case, CaseResult};
use super::stream::{Message, Notice};
use crate::harness::event::{HarnessStatus, Listing, ProcessEvent, TestKey, TestResult};

/// Of one test, or of one suite outside its tests.
const MOST_MESSAGES: usize = 100;

/// A test that has started, and has not been seen to pass.
struct Attempt {
    name: Arc<str>,
    messages: Vec<Message>,
    elapsed: Option<Duration>,
    result: Option<CaseResult>,
    /// What `SetUpTestSuite` said, if GoogleTest then skipped the test without starting it.
    suite_setup: Vec<Message>,
}

#[derive(Default)]
struct OpenSuite {
    name: Arc<str>,
    setup: Vec<Message>,
    teardown: Vec<Message>,
    has_started_a_test: bool,
    /// Where its tests start among those that did not pass.
    first: usize,
}

pub(super) struct Tracker<'a> {
    list: &'a TestList,
    batch: &'a [TestKey],
    /// Under `--gtest_repeat`, a test has passed only once the program has ended.
    repeats: bool,
    /// The test that answers for each suite's `SetUpTestSuite`.
    first_of_suite: HashMap<&'a str, &'a TestKey>,
    suite: Option<OpenSuite>,
    running: Option<Attempt>,
    passed: HashSet<Arc<str>>,
    not_passed: Vec<Attempt>,
    /// What the global environments said.
    outside: Vec<Message>,
    has_program_passed: Option<bool>,
    /// Failures that belong to no test.
    pub(super) problems: Vec<String>,
}

impl<'a> Tracker<'a> {
    pub(super) fn new(list: &'a TestList, batch: &'a [TestKey], repeats: bool) -> Self {
        let firsts =
            batch.iter().rev().filter_map(|key| Some((&*list.tests.get(&key.0)?.suite, key)));
        Self {
            list,
            batch,
            repeats,
            first_of_suite: firsts.collect(),
            suite: None,
            running: None,
            passed: HashSet::new(),
            not_passed: Vec::new(),
            outside: Vec::new(),
            has_program_passed: None,
            problems: Vec::new(),
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_program_passed.is_some()
    }

    pub(super) fn take_notice(&mut self, notice: Notice) -> Vec<ProcessEvent> {
        match notice {
            Notice::SuiteStarted(name) => {
                let first = self.first_of_suite.get(name.as_str());
                let started = first.map(|&key| ProcessEvent::Started(key.clone(), Phase::Setup));
                self.suite = Some(OpenSuite {
                    name: name.into(),
                    first: self.not_passed.len(),
                    ..OpenSuite::default()
                });
                Vec::from_iter(started)
            }
            Notice::TestStarted(name) => {
                let suite = self.suite.get_or_insert_default();
                suite.has_started_a_test = true;
                let (suite, name) = (suite.name.clone(), format!("{}.{name}", suite.name));
                self.start(name.into(), &suite)
            }
            Notice::Message(message) => Vec::from_iter(self.take_message(message)),
            Notice::TestEnded { passed, elapsed } => {
                Vec::from_iter(self.end(passed.then_some(CaseResult::Passed), elapsed))
            }
            Notice::SuiteEnded { passed } => {
                self.end_suite(passed);
                vec![ProcessEvent::Left]
            }
            Notice::ProgramEnded { passed } => {
                self.has_program_passed = Some(passed);
                Vec::new()
            }
        }
    }

    /// For a program with no result stream.
    pub(super) fn take_banner(&mut self, banner: Banner) -> Vec<ProcessEvent> {
        let result = match banner {
            Banner::Run(name) => return self.start(name.into(), &"".into()),
            Banner::Ok => CaseResult::Passed,
            Banner::Failed => CaseResult::Failed,
            Banner::Skipped => CaseResult::Skipped,
        };
        Vec::from_iter(self.end(Some(result), None))
    }

    fn start(&mut self, name: Arc<str>, suite: &Arc<str>) -> Vec<ProcessEvent> {
        let mut events = Vec::new();
        if !self.list.tests.contains_key(&name) {
            let selected = vec![listed(&name, suite)];
            events.push(ProcessEvent::Collected(Listing { selected, ..Listing::default() }));
        }
        events.push(ProcessEvent::Started(TestKey(name.clone()), Phase::Call));
        self.running = Some(Attempt::of(name));
        events
    }

    fn take_message(&mut self, message: Message) -> Option<ProcessEvent> {
        if message.text == "Succeeded" || message.text.starts_with("Succeeded\n") {
            return None;
        }
        let is_failure = message.is_worded_as_failure();
        let (messages, phase) = match (&mut self.running, &mut self.suite) {
            (Some(attempt), _) => (&mut attempt.messages, Phase::Call),
            (None, Some(suite)) if !suite.has_started_a_test => (&mut suite.setup, Phase::Setup),
            (None, Some(suite)) => (&mut suite.teardown, Phase::Teardown),
            (None, None) => (&mut self.outside, Phase::Teardown),
        };
        // An assertion in a loop can fail millions of times.
        if messages.len() >= MOST_MESSAGES {
            return None;
        }
        messages.push(message);
        (is_failure && phase != Phase::Teardown)
            .then(|| ProcessEvent::Observed(failed(messages, phase)))
    }

    fn end(
        &mut self,
        result: Option<CaseResult>,
        elapsed: Option<Duration>,
    ) -> Option<ProcessEvent> {
        let mut attempt = Attempt { elapsed, result, ..self.running.take()? };
        if result == Some(CaseResult::Passed) {
            self.passed.insert(attempt.name.clone());
            if self.repeats {
                return Some(ProcessEvent::Left);
            }
            return Some(ProcessEvent::Finished(attempt.into_result(Observation::default())));
        }
        if let Some(suite) = self.suite.as_ref().filter(|_| self.was_passed_over(&attempt)) {
            attempt.suite_setup.clone_from(&suite.setup);
        }
        self.not_passed.push(attempt);
        Some(ProcessEvent::Left)
    }

    /// GoogleTest gives a test that it does not start an empty skip, at the line of its definition.
    fn was_passed_over(&self, attempt: &Attempt) -> bool {
        let line = self.list.tests.get(&attempt.name).map(|test| test.line);
        matches!(&attempt.messages[..], [only] if only.text.is_empty() && Some(only.line) == line)
    }

    fn end_suite(&mut self, passed: bool) {
        let Some(OpenSuite { name, setup, teardown, first, .. }) = self.suite.take() else {
            return;
        };
        let attempts = &mut self.not_passed[first..];
        let was_stopped_by_setup = attempts.iter().any(|attempt| !attempt.suite_setup.is_empty());
        let is_only_suspect = attempts.len() == 1 && setup.is_empty() && teardown.is_empty();
        if passed || was_stopped_by_setup || is_only_suspect {
            for attempt in attempts {
                attempt.result =
                    Some(if passed { CaseResult::Skipped } else { CaseResult::Failed });
            }
        }
        let stray = if was_stopped_by_setup { teardown } else { [setup, teardown].concat() };
        if !passed && !stray.is_empty() {
            self.problems
                .push(format!("the suite {name} failed outside any test: {}", texts(&stray)));
        }
    }

    /// The results that were still open when the process ended, and the status that it meant to exit with.
    pub(super) fn finish(
        &mut self,
        report: Option<Vec<Case>>,
        console: &Console,
    ) -> Vec<ProcessEvent> {
        let has_ended = self.has_ended() || report.is_some() && self.running.is_none();
        let cases = report.unwrap_or_default();
        let reported: HashMap<_, _> =
            cases.iter().map(|case| (case.name.as_str(), case.result)).collect();
        let has_environment_failed =
            self.has_program_passed == Some(false) && !self.outside.is_empty();
        if has_environment_failed {
            self.problems
                .push(format!("the program failed outside any test: {}", texts(&self.outside)));
        }

        let mut attempts = std::mem::take(&mut self.not_passed);
        // Under `--gtest_repeat`, the report is of each test's last attempt.
        let mut settled = self.passed.clone();
        for attempt in attempts.iter_mut().rev() {
            if settled.insert(attempt.name.clone()) && attempt.suite_setup.is_empty() {
                attempt.result = reported.get(&*attempt.name).copied().or(attempt.result);
            }
        }
        let (mut events, mut has_failures) = (Vec::new(), false);
        for mut attempt in attempts {
            // After a failure, `--gtest_fail_fast` passes over the rest. They have not run, and are not skipped.
            let is_untried = self.was_passed_over(&attempt) && attempt.suite_setup.is_empty();
            if is_untried && (has_failures || has_environment_failed) {
                continue;
            }
            let output = console.output_of(&attempt.name);
            if attempt.messages.is_empty() {
                attempt.messages.push(Message::from_console(output));
            }
            let event = attempt.conclude(console, &self.outside);
            has_failures |= !matches!(&event, ProcessEvent::Finished(result) if result.seen.outcome != Outcome::Failed);
            events.push(event);
        }
        if self.repeats && has_ended {
            let passed = self.batch.iter().filter(|key| self.passed.contains(&key.0));
            events.extend(passed.map(|key| {
                ProcessEvent::Finished(
                    Attempt::of(key.0.clone()).into_result(Observation::default()),
                )
            }));
        }
        events.extend(self.unheard(&reported, &settled));

        if has_ended {
            has_failures |= cases.iter().any(|case| case.result == CaseResult::Failed);
            let is_failure = self
                .has_program_passed
                .map_or(has_failures, |passed| !passed || self.repeats && has_failures);
            let is_due_to_tests = has_failures || !self.problems.is_empty();
            let status = HarnessStatus { code: is_failure.into(), is_failure, is_due_to_tests };
            self.has_program_passed = Some(!is_failure);
            events.push(ProcessEvent::Exiting(Some(status)));
        }
        events
    }

    /// The results of the batch's tests that were never seen to start, or that the report contradicts.
    fn unheard(
        &self,
        reported: &HashMap<&str, CaseResult>,
        heard: &HashSet<Arc<str>>,
    ) -> Vec<ProcessEvent> {
        let is_skipped_by_environment =
            self.has_program_passed == Some(true) && heard.is_empty() && !self.outside.is_empty();
        let is_following = self.list.streams > 0;
        let each = self.batch.iter().filter_map(|TestKey(name)| {
            let seen = match reported.get(&**name) {
                Some(CaseResult::Failed) if self.passed.contains(name) || !heard.contains(name) => {
                    failed(
                        &[Message::from_console("the program's report has it as failed")],
                        Phase::Call,
                    )
                }
                _ if is_skipped_by_environment => skipped(&self.outside),
                // The report also has a test as passed that a global environment kept from running.
                _ if heard.contains(name) || is_following => return None,
                Some(CaseResult::Passed) => Observation::default(),
                Some(CaseResult::Skipped) => skipped(&[]),
                _ => return None,
            };
            Some(ProcessEvent::Finished(Attempt::of(name.clone()).into_result(seen)))
        });
        each.collect()
    }
}

impl Attempt {
    fn of(name: Arc<str>) -> Self {
        Self { name, messages: Vec::new(), elapsed: None, result: None, suite_setup: Vec::new() }
    }

    fn into_result(self, seen: Observation) -> TestResult {
        TestResult { test: TestKey(self.name), reruns: Vec::new(), seen, elapsed: self.elapsed }
    }

    fn conclude(self, console: &Console, environment: &[Message]) -> ProcessEvent {
        let (messages, phase) = match &self.suite_setup[..] {
            [] => (&self.messages, Phase::Call),
            _ => (&self.suite_setup, Phase::Setup),
        };
        let failure = Observation {
            output: console.output_of(&self.name).to_owned(),
            ..failed(messages, phase)
        };
        let has_no_reason = messages.iter().all(|message| message.text.trim().is_empty());
        let skip =
            skipped(if has_no_reason && !environment.is_empty() { environment } else { messages });
        match self.result {
            Some(CaseResult::Skipped) => ProcessEvent::Finished(self.into_result(skip)),
            None if !messages.iter().any(Message::is_worded_as_failure)
                || console.has_shown_skipped(&self.name) =>
            {
                ProcessEvent::Inconclusive(self.into_result(failure))
            }
            _ => ProcessEvent::Finished(self.into_result(failure)),
        }
    }
}

fn texts(messages: &[Message]) -> String {
    messages.iter().map(|message| message.text.trim()).collect::<Vec<_>>().join("\n")
}

fn location(messages: &[Message]) -> String {
    messages.first().map(Message::location).unwrap_or_default()
}

fn skipped(messages: &[Message]) -> Observation {
    // GoogleTest 1.10 puts a word of its own before the reason.
    let text = texts(messages);
    let reason = text.strip_prefix("Skipped\n").unwrap_or(&text);
    Observation { location: location(messages), ..Observation::new(Outcome::Skipped, reason) }
}

fn failed(messages: &[Message], phase: Phase) -> Observation {
    let text = texts(messages);
    let phase = match phase {
        Phase::Call if text.contains(" thrown in SetUp().") => Phase::Setup,
        Phase::Call if text.contains(" thrown in TearDown().") => Phase::Teardown,
        other => other,
    };
    let trace =
        messages.iter().map(|message| format!("{}\n{}", message.location(), message.text.trim()));
    let failure = Failure::raised(phase, text, trace.collect::<Vec<_>>().join("\n\n"));
    Observation { location: location(messages), ..Observation::failed(failure) }
}
