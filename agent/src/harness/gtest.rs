//! GoogleTest binaries: list the tests, run them by filter, and follow the console.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::rc::Rc;
use std::time::Duration;

use gpumatrix_matrix::config::Suite;
use gpumatrix_matrix::ending::Ending;
use gpumatrix_matrix::observation::{Failure, FailureKind, Observation, Outcome, Phase};
use gpumatrix_matrix::problem::ProblemKind;
use gpumatrix_matrix::report::{Closing, SessionInfo};
use gpumatrix_matrix::text::bounded;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::Command;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Harness, Turn};
use crate::console::say_plain;
use crate::run::context::{Course, Run};
use crate::run::session::{Listed, Session};

/// A test's output beyond this is dropped from the middle as it comes.
const MOST_OUTPUT: usize = 1 << 20;
const FAILURE_SIGNS: [&str; 2] = [": Failure", ": error: "];

/// Whether the command, or a program that a launcher is given, was built with GoogleTest.
pub(super) fn recognises(suite: &Suite) -> bool {
    suite.command.iter().any(|word| {
        let Ok(mut file) = std::fs::File::open(suite.cwd.join(word)) else {
            return word.starts_with("--gtest_");
        };
        let mut magic = [0; 4];
        let is_program = std::io::Read::read_exact(&mut file, &mut magic).is_ok()
            && (magic == *b"\x7fELF" || magic.starts_with(b"MZ"));
        // The first is in a static build's help, and the second among a dynamic one's imports.
        let signs = aho_corasick::AhoCorasick::new(["gtest_list_tests", "libgtest", "gtest.dll"])
            .expect("valid patterns");
        is_program && signs.stream_find_iter(file).next().is_some_and(|found| found.is_ok())
    })
}

pub(crate) struct Gtest;

impl Harness for Gtest {
    async fn launch(&self, run: &Run<'_>, turn: Turn<'_>) {
        if turn.leads {
            list(run).await;
            if let Some((lane, session)) = turn.lane.zip(run.resumable.get()) {
                lane.schedule.fill(run, session, false);
            }
        } else if let Some(lane) = turn.lane {
            lane.schedule.opened().await;
        }
        let Some(session) = run.resumable.get().filter(|session| session.goes_on(run)) else {
            return;
        };
        let batch = match turn.lane {
            Some(lane) if lane.peek(run, session).await.is_some() => {
                std::iter::from_fn(|| lane.take()).collect()
            }
            Some(_) => Vec::new(),
            None => session.pending(),
        };
        if !batch.is_empty() {
            run_batch(run, session, turn, &batch).await;
        }
    }
}

fn command(run: &Run, turn: Option<Turn>) -> Command {
    let mut command = run.command(turn.and_then(|turn| turn.lane).map(|lane| lane.index));
    // Colours and brevity would hide the lines that say which test runs.
    command.args(["--gtest_color=no"]).env_remove("GTEST_BRIEF").stdout(Stdio::piped());
    command
}

async fn list(run: &Run<'_>) {
    let mut command = command(run, None);
    command.arg("--gtest_list_tests");
    let Some(mut tree) = run.spawn(command) else { return };
    let (mut stdout, mut listing) = (tree.stdout(), Vec::new());
    match timeout(run.patience(), async {
        tokio::join!(stdout.read_to_end(&mut listing), run.wait(&mut tree)).1
    })
    .await
    {
        Ok(Ending::SUCCESS) => {}
        Ok(ending) => return run.command_failed(format!("--gtest_list_tests ended with {ending}")),
        Err(_) => return run.command_failed("--gtest_list_tests hung"),
    }
    let words = &run.settings.suite.command;
    let has = |flag: &str| words.iter().any(|word| word == flag);
    let info = SessionInfo {
        harness: "gtest".into(),
        folder: run.relative_folder(&run.settings.suite.cwd),
        arguments: words.clone(),
        ..<_>::default()
    };
    let session = Session::open(run, info, has("--gtest_fail_fast").then_some(1));
    let file: Rc<Path> = Path::new("").into();
    let listed = test_names(&String::from_utf8_lossy(&listing)).into_iter().map(|id| Listed {
        key: id.clone(),
        id,
        file: file.clone(),
        markers: Vec::new(),
    });
    let is_disabled = |test: &Listed| {
        !has("--gtest_also_run_disabled_tests")
            && test.id.split(['.', '/']).any(|part| part.starts_with("DISABLED_"))
    };
    let (disabled, enabled): (Vec<_>, Vec<_>) = listed.partition(is_disabled);
    if disabled.is_empty() && enabled.is_empty() {
        run.problem(ProblemKind::NothingRan, "--gtest_list_tests lists no test");
    }
    session.list(run, enabled);
    session.add_settled(run, disabled, &Observation::new(Outcome::Skipped, "disabled"));
    for test in session.pending() {
        let reason = session.tests()[test].expectation.skip().map(|(_, rule)| rule.explanation());
        if let Some(reason) = reason {
            session
                .finish(
                    run,
                    test,
                    Duration::ZERO,
                    false,
                    Observation::new(Outcome::SkippedByRule, reason),
                )
                .await;
        }
    }
    let _ = run.resumable.set(session);
}

/// A suite stands at the margin and ends in a dot. Its tests are indented, and either may have a comment.
fn test_names(listing: &str) -> Vec<String> {
    let mut suite = None;
    let names = listing.lines().filter_map(|line| {
        let name = line.split("  #").next()?.trim();
        if line.starts_with("  ") {
            return suite.filter(|_| !name.contains(' ')).map(|suite| format!("{suite}{name}"));
        }
        suite = Some(name).filter(|name| name.ends_with('.') && !name.contains(' '));
        None
    });
    names.collect()
}

struct Flight {
    test: usize,
    since: Instant,
}

async fn run_batch<'a>(run: &Run<'a>, session: &Session<'a>, turn: Turn<'_>, batch: &[usize]) {
    let flags = flag_file(session, batch);
    let Ok(flags) =
        flags.map_err(|error| run.command_failed(format!("the filter cannot be written: {error}")))
    else {
        return;
    };
    let mut command = command(run, Some(turn));
    command.arg(format!("--gtest_flagfile={}", flags.display()));
    let Some(mut tree) = run.spawn(command) else { return };
    let mut console = BufReader::new(tree.stdout());

    let (mut flight, mut output, mut line) = (None::<Flight>, String::new(), Vec::new());
    let (mut any_failed, mut failed_outside) = (false, false);
    let follow = async {
        let mut idle_since = Instant::now();
        loop {
            let deadline = flight.as_ref().map_or(idle_since + run.patience(), |flight| {
                flight.since + session.timeout(run, flight.test)
            });
            line.clear();
            let mut next_line = (&mut console).take(MOST_OUTPUT as u64);
            match timeout_at(deadline, next_line.read_until(b'\n', &mut line)).await {
                Ok(Ok(1..)) if Instant::now() < deadline => {}
                Ok(Ok(0) | Err(_)) => return false,
                _ => return true,
            }
            if turn.lane.is_none() {
                let _ = std::io::stdout().write_all(&line);
            }
            let line = String::from_utf8_lossy(&line);
            let ended = flight
                .as_ref()
                .and_then(|flight| result(&line, &session.tests()[flight.test].id, &output));
            if let Some(Flight { test, since }) = flight.take_if(|_| ended.is_some()) {
                let seen = ended.unwrap_or_default();
                any_failed |= seen.outcome == Outcome::Failed;
                session.finish(run, test, since.elapsed(), false, seen).await;
                (idle_since, output) = (Instant::now(), String::new());
            } else if let Some(test) = line
                .split_once("[ RUN      ] ")
                .filter(|_| flight.is_none())
                .and_then(|(_, name)| session.find(name.trim()))
            {
                session.start(run, test);
                (flight, output) = (Some(Flight { test, since: Instant::now() }), String::new());
            } else {
                failed_outside |=
                    flight.is_none() && FAILURE_SIGNS.iter().any(|sign| line.contains(sign));
                output.push_str(&line);
                if output.len() > 2 * MOST_OUTPUT {
                    output = bounded(&output, MOST_OUTPUT).into_owned();
                }
            }
        }
    };
    // A process that it left behind may hold the console open, so the end of the tree is the end.
    let ended = async {
        run.wait(&mut tree).await;
        tree.kill();
        std::future::pending().await
    };
    let hung = tokio::select! {
        hung = follow => hung,
        never = ended => never,
        () = run.reaches(Course::Aborting) => false,
    };
    let ending = if hung { None } else { timeout(run.patience(), run.wait(&mut tree)).await.ok() };
    tree.finish().await;

    run.closing.update(|closing| Closing { command: ending, ..closing });
    if flight.is_some() || turn.lane.is_some() || !turn.leads {
        // Each process overwrites the file that the command asks for.
        run.owed_junit.set(asked_junit(run));
    }
    if let Some(Flight { test, since }) = flight {
        let failure = match ending {
            Some(ending) => Failure::fatal(
                FailureKind::Crash,
                Phase::Call,
                format!("the process died with {ending}"),
            ),
            None => Failure::timed_out(Phase::Call, session.timeout(run, test)),
        };
        session
            .finish(
                run,
                test,
                since.elapsed(),
                false,
                Observation { output, ..Observation::failed(failure) },
            )
            .await;
    } else if ending != Some(Ending::SUCCESS)
        && (failed_outside || !any_failed || ending != Some(Ending::Code(1)))
    {
        let what = ending.map_or("hung".to_owned(), |ending| format!("ended with {ending}"));
        run.command_failed(format!("the test program {what} outside any test"));
        if turn.lane.is_some() {
            run.progress.suspend(|| say_plain(bounded(&output, 4000)));
        }
    }
}

/// A filter of thousands of names is too long for a command line.
fn flag_file(session: &Session, batch: &[usize]) -> std::io::Result<tempfile::TempPath> {
    let names: Vec<_> = batch.iter().map(|&test| session.tests()[test].id.clone()).collect();
    let mut file = tempfile::NamedTempFile::new()?;
    write!(file, "--gtest_filter={}\n--gtest_brief=0", names.join(":"))?;
    Ok(file.into_temp_path())
}

fn asked_junit(run: &Run) -> Option<std::path::PathBuf> {
    let suite = &run.settings.suite;
    let path = suite.command.iter().find_map(|word| word.strip_prefix("--gtest_output=xml:"))?;
    (!path.ends_with(['/', '\\'])).then(|| suite.cwd.join(path))
}

/// The result that `line` announces for the test `id`, which has printed `output`.
fn result(line: &str, id: &str, output: &str) -> Option<Observation> {
    // A test's output need not end in a newline, and a parameter's value may follow its name.
    let announces = |banner| {
        line.split_once(banner).is_some_and(|(_, rest)| {
            rest.strip_prefix(id).is_some_and(|rest| rest.starts_with([' ', ',', '\r', '\n']))
        })
    };
    // A message follows a line such as `file.cc:12: Failure`, or on Windows `file.cc(12): error: `.
    let after = |signs: &[&str]| {
        let (before, message) =
            signs.iter().find_map(|sign| output.split_once(sign)).unwrap_or(("", output));
        (before.lines().next_back().unwrap_or_default().to_owned(), message.trim().to_owned())
    };
    if announces("[       OK ] ") {
        Some(Observation::default())
    } else if announces("[  SKIPPED ] ") {
        let (location, reason) = after(&[": Skipped"]);
        Some(Observation { location, ..Observation::new(Outcome::Skipped, reason) })
    } else if announces("[  FAILED  ] ") {
        let (location, message) = after(&FAILURE_SIGNS);
        let in_fixture = [("in SetUp()", Phase::Setup), ("in TearDown()", Phase::Teardown)]
            .into_iter()
            .find(|(sign, _)| message.contains(sign));
        let failure = Failure::raised(
            in_fixture.map_or(Phase::Call, |(_, phase)| phase),
            message,
            output.to_owned(),
        );
        Some(Observation { location, ..Observation::failed(failure) })
    } else {
        None
    }
}
