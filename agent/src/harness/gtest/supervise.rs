//! One launch of the program: to list its tests, or to run a batch of them.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream, SelectAll};
use gpumatrix_host::files::read_end;
use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::problem::ProblemKind;
use gpumatrix_matrix::report::SessionInfo;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio::time::{Instant, sleep_until, timeout};

use super::console::Console;
use super::filter::filter;
use super::listing::TestList;
use super::program::Gtest;
use super::report;
use super::stream::parse;
use super::tracker::Tracker;
use crate::harness::event::{
    ExitInfo, Greeting, HarnessStatus, Instruction, ProcessEvent, Rank, Slot, TestKey,
};
use crate::harness::launch::{Launch, LaunchEvent, Line, Outbox};
use crate::harness::rank::rank_of;
use crate::process::{Member, StartGate, tcp_client};

/// A longer line is taken in pieces.
const LONGEST_LINE: u64 = 16 << 20;
/// Once the command has ended, a line that stays quiet this long is held open by something that we could not end.
const DRAIN_TIME: Duration = Duration::from_millis(500);
/// How long the ranks that have started wait for one more.
const RANK_START_TIME: Duration = Duration::from_secs(10);

/// Where the program is to stream its results. `None` if it cannot, or has somewhere else to.
fn listen(gtest: &Gtest, command: &mut Command) -> io::Result<Option<std::net::TcpListener>> {
    let has_failed_before = gtest.list.get().is_some_and(|list| list.streams == 0);
    if cfg!(windows) || has_failed_before || gtest.flags.has("stream_result_to") {
        return Ok(None);
    }
    let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    command.arg(format!("--gtest_stream_result_to={}", listener.local_addr()?));
    Ok(Some(listener))
}

fn greeting(gtest: &Gtest, rank: Option<Rank>) -> ProcessEvent {
    ProcessEvent::Connected(Box::new(Greeting {
        is_whole_command: true,
        has_checker: gtest.has_checker,
        rank,
        max_failures: gtest.flags.is_set("fail_fast").then_some(1),
        ..Greeting::default()
    }))
}

pub(super) fn list_tests(gtest: &Arc<Gtest>, line: Line) -> io::Result<()> {
    let (file, log) =
        (gtest.scratch.path().join("list.json"), gtest.scratch.path().join("list.log"));
    let mut command = gtest.context.command(None);
    command.arg("--gtest_list_tests").arg(format!("--gtest_output=json:{}", file.display()));
    command.stdout(std::fs::File::create(&log)?);
    let listener = listen(gtest, &mut command)?;
    let (gtest, mut launch) = (gtest.clone(), Launch::start(command, line)?);
    tokio::spawn(async move {
        let status = launch.wait().await;
        launch.tree.finish().await;
        // Each process connects as it starts, and its connection waits for us even after it has ended.
        let streams =
            listener.map_or(0, |listener| listener.incoming().map_while(Result::ok).count());
        let runs_disabled = gtest.flags.is_set("also_run_disabled_tests");
        let json = std::fs::read(&file).unwrap_or_default();
        match TestList::parse(&String::from_utf8_lossy(&json), runs_disabled, streams) {
            Ok(list) => announce(&gtest, list, &launch.outbox),
            Err(_) if launch.was_stopped => {}
            Err(_) => explain_no_list(status, &log, &launch.outbox),
        }
        // The list is all that counts. compute-sanitizer, for one, fails a program that never calls CUDA.
        launch.outbox.ended(ExitStatus::SUCCESS);
    });
    Ok(())
}

fn announce(gtest: &Gtest, list: TestList, outbox: &Outbox) {
    let context = &gtest.context;
    let info = SessionInfo {
        harness: "gtest".into(),
        folder: context.relative_folder(&context.suite.cwd),
        arguments: context.suite.command.clone(),
        python: context.suite_facts(),
        ..SessionInfo::default()
    };
    let rank = (list.streams > 1).then_some(Rank { number: 0, count: Some(list.streams) });
    for event in [
        greeting(gtest, rank),
        ProcessEvent::Described(info.into()),
        ProcessEvent::Collected(gtest.list.get_or_init(|| list).listing(&context.root)),
        ProcessEvent::Exiting(Some(HarnessStatus {
            code: 0,
            is_failure: false,
            is_due_to_tests: false,
        })),
        ProcessEvent::Gone(ExitInfo::default()),
    ] {
        outbox.process(0, event);
    }
}

fn explain_no_list(status: ExitStatus, log: &Path, outbox: &Outbox) {
    let kind = match status {
        ExitStatus::SUCCESS => ProblemKind::NothingRan,
        _ => ProblemKind::CommandFailed,
    };
    let printed = read_end(log, 2000).unwrap_or_default();
    let message = format!(
        "with --gtest_list_tests, the command ended with {status} and wrote no list. The program must get its \
        arguments, and have GoogleTest 1.10 or later. Otherwise have it write XML, and name the file with --junit\n{}",
        String::from_utf8_lossy(&printed)
    );
    outbox.problem(kind, message.trim_end());
}

pub(super) fn run_tests(
    gtest: &Arc<Gtest>,
    mut batch: Vec<TestKey>,
    slot: Option<Slot>,
    line: Line,
) -> io::Result<()> {
    let list = gtest.list.get().expect("tests are listed before they are run");
    let folder = gtest.folder(line.outbox.launch);
    std::fs::create_dir_all(&folder)?;
    let mut command = gtest.context.command(slot);
    let report = folder.join(report::FILE_NAME);
    command.stdout(Stdio::piped()).arg(format!(
        "--gtest_output={}:{}",
        gtest.format().name(),
        report.display()
    ));
    if let Some(filter) = filter(list, &mut batch) {
        // The list is of this shard already.
        command.env_remove("GTEST_TOTAL_SHARDS").env_remove("GTEST_SHARD_INDEX");
        command.arg(format!("--gtest_filter={filter}"));
    }
    let listener = listen(gtest, &mut command)?.map(TcpListener::from_std).transpose()?;
    if listener.is_none() && gtest.flags.is_set("brief") {
        // It would hide the banners.
        command.arg("--gtest_brief=0");
    }
    // A program opens this file before its first test. Holding it there gives us time to find out its rank.
    let gate = if list.streams > 1 {
        command.env("GTEST_SHARD_STATUS_FILE", folder.join("gate"));
        Some(StartGate::closed(folder.join("gate"))?)
    } else {
        None
    };
    let console = Console::new(slot.is_some())?;
    let (gtest, launch) = (gtest.clone(), Launch::start(command, line)?);
    tokio::spawn(async move {
        let list = gtest.list.get().expect("it was there a moment ago");
        let follower = Follower {
            gtest: &gtest,
            list,
            batch: &batch,
            outbox: launch.outbox.clone(),
            console,
            gate,
            lines: SelectAll::new(),
            streams: Vec::new(),
            processes: HashMap::new(),
        };
        follower.follow(launch, listener).await;
    });
    Ok(())
}

#[derive(Clone, Copy)]
enum Source {
    Console,
    /// The connection with this number.
    Stream(usize),
}

/// The lines of `reader`, and then an empty one.
fn lines(
    source: Source,
    reader: impl AsyncRead + Unpin + Send + 'static,
) -> BoxStream<'static, (Source, Vec<u8>)> {
    let each = stream::unfold(Some(BufReader::new(reader)), move |reader| async move {
        let (mut reader, mut line) = (reader?, Vec::new());
        let _ = (&mut reader).take(LONGEST_LINE).read_until(b'\n', &mut line).await;
        let rest = (!line.is_empty()).then_some(reader);
        Some(((source, line), rest))
    });
    each.boxed()
}

/// Who is behind a connection. It is looked up only where there are ranks.
#[derive(Default)]
struct Peer {
    rank: Option<usize>,
    process: Option<Member>,
}

struct Follower<'a> {
    gtest: &'a Gtest,
    list: &'a TestList,
    batch: &'a [TestKey],
    outbox: Outbox,
    console: Console,
    gate: Option<StartGate>,
    lines: SelectAll<BoxStream<'static, (Source, Vec<u8>)>>,
    streams: Vec<Peer>,
    /// By their number. A rank has that of its connection, and a program without ranks has 0.
    processes: HashMap<usize, Tracker<'a>>,
}

impl Follower<'_> {
    fn has_ranks(&self) -> bool {
        self.list.streams > 1
    }

    async fn follow(mut self, mut launch: Launch, listener: Option<TcpListener>) {
        self.lines.push(lines(Source::Console, launch.tree.stdout()));
        if !self.has_ranks() {
            self.begin(0, None);
        }
        let mut give_up_on_ranks = None;
        let status = loop {
            tokio::select! {
                event = launch.next() => match event {
                    LaunchEvent::Exited(status) => break status,
                    LaunchEvent::Instruction(number, Instruction::Kill { .. }) => {
                        match self.streams.get(number).and_then(|peer| peer.process.as_ref()) {
                            Some(rank) => rank.kill(),
                            None => launch.tree.kill(),
                        }
                    }
                    LaunchEvent::Instruction(..) => {}
                },
                Some(Ok((stream, client))) = async { Some(listener.as_ref()?.accept().await) } => {
                    self.accept(stream, client);
                    give_up_on_ranks = Some(Instant::now() + RANK_START_TIME);
                }
                Some((source, line)) = self.lines.next() => self.take_line(source, &line),
                () = sleep_until(give_up_on_ranks.unwrap_or_else(Instant::now)), if give_up_on_ranks.is_some() => {
                    give_up_on_ranks = None;
                    self.open_gate();
                }
            }
        };
        launch.tree.finish().await;
        self.drain(listener).await;
        self.console.close();
        if self.streams.is_empty() && self.has_ranks() && !launch.was_stopped {
            let message = format!("the command ended with {status} before any rank had started");
            self.outbox.problem(ProblemKind::CommandFailed, message);
        }
        let numbers: Vec<_> = self.processes.keys().copied().collect();
        for number in numbers {
            self.end(number, Some(status));
        }
        self.outbox.ended(status);
    }

    /// Reads what the ended processes had still sent.
    async fn drain(&mut self, listener: Option<TcpListener>) {
        if let Some(listener) = listener.and_then(|listener| listener.into_std().ok()) {
            while let Ok((stream, client)) = listener.accept() {
                if let Ok(stream) =
                    stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream))
                {
                    self.accept(stream, client);
                }
            }
        }
        while let Ok(Some((source, line))) = timeout(DRAIN_TIME, self.lines.next()).await {
            self.take_line(source, &line);
        }
    }

    fn accept(&mut self, stream: TcpStream, client: SocketAddr) {
        let is_rank = self.has_ranks() && self.streams.len() < self.list.streams;
        let server = stream.local_addr().ok().filter(|_| is_rank);
        let peer = server.and_then(|server| tcp_client(client, server)).map(|process| Peer {
            rank: rank_of(|name| process.variable(name)).map(|rank| rank.number),
            process: Some(Member::with_id(process.id)),
        });
        let number = self.streams.len();
        self.lines.push(lines(Source::Stream(number), stream));
        self.streams.push(peer.unwrap_or_default());
        if is_rank {
            let rank = self.streams[number].rank.unwrap_or(number);
            self.begin(number, Some(Rank { number: rank, count: Some(self.list.streams) }));
        }
        // With no rank to find out, it may be the first of several runs, one after the other.
        if self.streams.len() == self.list.streams || self.streams[number].rank.is_none() {
            self.open_gate();
        }
    }

    fn open_gate(&mut self) {
        if let Some(gate) = &mut self.gate {
            gate.open();
        }
    }

    fn begin(&mut self, number: usize, rank: Option<Rank>) {
        self.processes
            .insert(number, Tracker::new(self.list, self.batch, self.gtest.flags.repeats()));
        self.outbox.process(number, greeting(self.gtest, rank));
    }

    fn take_line(&mut self, source: Source, line: &[u8]) {
        let (number, events) = match source {
            Source::Console => {
                let banner =
                    self.console.take_line(line, self.list).filter(|_| self.list.streams == 0);
                (
                    0,
                    banner
                        .zip(self.processes.get_mut(&0))
                        .map(|(banner, tracker)| tracker.take_banner(banner)),
                )
            }
            // A rank's end cannot wait for the command's, which its peers may hold up.
            Source::Stream(number) if line.is_empty() && self.has_ranks() => {
                return self.end(number, None);
            }
            Source::Stream(number) => {
                // The child of a death test connects too, and says nothing.
                let number = if self.has_ranks() { number } else { 0 };
                let notice = parse(&String::from_utf8_lossy(line));
                (
                    number,
                    notice
                        .zip(self.processes.get_mut(&number))
                        .map(|(notice, tracker)| tracker.take_notice(notice)),
                )
            }
        };
        for event in events.unwrap_or_default() {
            self.outbox.process(number, event);
        }
    }

    fn end(&mut self, number: usize, status: Option<ExitStatus>) {
        let Some(mut tracker) = self.processes.remove(&number) else { return };
        // All ranks write to one file, so it is no one rank's report.
        let file = self.gtest.folder(self.outbox.launch).join(report::FILE_NAME);
        let report = if self.has_ranks() { None } else { report::read(&file, self.gtest.format()) };
        for event in tracker.finish(report, &self.console) {
            self.outbox.process(number, event);
        }
        for problem in &tracker.problems {
            self.outbox.problem(ProblemKind::CommandFailed, problem);
        }
        let output = self.console.latest().to_owned();
        // After a regular end, the status is the launch's to account for.
        let status = status.filter(|_| !tracker.has_ended());
        self.outbox.process(
            number,
            ProcessEvent::Gone(ExitInfo { status, output, ..ExitInfo::default() }),
        );
    }
}
