//! The start of a conversation: which invocation and session a process belongs to.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use gpumatrix_matrix::report::SessionInfo;
use tokio::time::Instant;

use super::super::launch::{Invocation, Launch, WHOLE_GPU};
use super::super::naming::Namer;
use super::super::protocol::{Hello, Message, VERSION, Welcome};
use super::super::{both_distribute, own_arguments};
use super::{Conversation, Line, Occupation};
use crate::probe;
use crate::process::Member;
use crate::run::context::Run;
use crate::run::session::Session;

pub(super) async fn greet<'c, 'a>(
    launch: &'c Launch<'c, 'a>,
    mut line: Line,
    connection: usize,
) -> Option<Conversation<'c, 'a>> {
    let run = launch.run;
    let hello = match line.receive().await {
        Ok(Message::Hello(hello)) if hello.protocol == VERSION => hello,
        Err(super::Silence::Closed) => return None,
        _ => {
            launch
                .fail("the pytest plugin that answered is of another version of gpumatrix".into());
            line.answer(()).await;
            return None;
        }
    };
    let process = Rc::new(Member::behind(line.channel.get_ref(), hello.pid));
    let number = hello.worker_of.unwrap_or_else(|| enrol(launch, &hello, &process));
    let invocation = launch.invocations.borrow().get(number)?.clone();
    if launch.turn.lane.is_some() && (hello.distributed || !invocation.is_direct) {
        let other_arguments = || {
            miette::miette!("-j needs one pytest, and this command starts it with other arguments")
        };
        run.refuse(if hello.distributed { both_distribute() } else { other_arguments() });
        return None;
    }
    let welcome = welcome(launch, &invocation, number, connection);
    if welcome.shares_session || !welcome.avoid.is_empty() {
        run.owed_junit.set(hello.junit.as_ref().map(|junit| hello.folder.join(junit)));
    }
    line.answer(&welcome).await;

    // pytest collects meanwhile.
    let cell = if invocation.is_direct { &run.resumable } else { &invocation.session };
    let session = cell.get_or_init(|| open_session(run, &hello)).await.clone();
    Some(Conversation {
        run,
        launch,
        invocation,
        session,
        line,
        process,
        stacks: welcome.stacks,
        namer: Namer::new(&run.settings.root, &hello.place),
        is_worker: hello.worker_of.is_some(),
        may_repeat: hello.runs_all_on_each,
        is_debugged: hello.debugging,
        junit: hello.junit.map(|junit| hello.folder.join(junit)),
        tests: Vec::new(),
        items: HashMap::new(),
        import_errors: HashMap::new(),
        occupation: Occupation::Starting,
        flight: None,
        just_failed: None,
        is_poisoned: false,
        gpu: None,
    })
}

/// Adds an invocation to the launch, and returns its number.
fn enrol(launch: &Launch, hello: &Hello, process: &Rc<Member>) -> usize {
    let mut invocations = launch.invocations.borrow_mut();
    let is_direct = invocations.is_empty()
        && own_arguments(&launch.run.settings.suite.command) == Some(&hello.arguments);
    // A wrapper that starts pytest a second time is a script, and must not be run again.
    if let Some(session) = launch.run.resumable.get().filter(|_| !is_direct) {
        session.is_halted.set(true);
    }
    invocations.push(Rc::new(Invocation {
        is_direct,
        process: process.clone(),
        session: <_>::default(),
        status: <_>::default(),
        had_fault: <_>::default(),
        had_collection_error: <_>::default(),
        troubled: <_>::default(),
        granted: <_>::default(),
        gpu: tokio::sync::Semaphore::new(WHOLE_GPU as usize).into(),
        death: <_>::default(),
        running: <_>::default(),
        last_sign_of_life: Instant::now().into(),
    }));
    invocations.len() - 1
}

fn welcome<'a>(
    launch: &Launch<'_, 'a>,
    invocation: &Invocation<'a>,
    number: usize,
    connection: usize,
) -> Welcome {
    let needed =
        launch.assignment.iter().flatten().zip(std::iter::repeat(launch.run.resumable.get()));
    let files: BTreeSet<_> =
        needed.filter_map(|(&test, session)| Some(session?.tests()[test].file.clone())).collect();
    Welcome {
        number,
        stacks: launch.stacks_file(connection),
        dump_signal: Member::DUMP_SIGNAL,
        timeout: launch.run.timeout().as_secs_f64(),
        fed: launch.turn.lane.is_some(),
        defer: !launch.turn.leads,
        files: files.iter().map(|file| file.to_path_buf()).collect(),
        avoid: invocation
            .session
            .get()
            .or(launch.run.resumable.get())
            .map(|session| session.avoided.borrow().clone())
            .unwrap_or_default(),
        challenge: launch.run.is_challenge(),
        shares_session: launch.turn.lane.is_some()
            || !launch.turn.leads
            || launch.run.is_challenge(),
    }
}

async fn open_session<'a>(run: &Run<'a>, hello: &Hello) -> Rc<Session<'a>> {
    let environment = &hello.place.interpreter.environment;
    run.report.borrow_mut().redactor.learn(environment.clone());
    let mut python =
        hello.place.interpreter.survey().await.on(run.settings.machine, &run.settings.mentioned);
    // Windows has no letter case in its variables, and Python gives them in capitals.
    let lookup = |name: &str| {
        environment
            .get(name)
            .or_else(|| environment.get(&name.to_uppercase()).filter(|_| cfg!(windows)))
            .cloned()
    };
    let mut variables = probe::variables(&run.settings.mentioned, lookup);
    // A declared variable stands, unless a script has changed the real one.
    let inherited = probe::variables(&run.settings.mentioned, |name| std::env::var(name).ok());
    variables.known.retain(|name, value| inherited.get(name) != Some(value));
    python.overlay(&variables);
    let info = SessionInfo {
        harness: "pytest".into(),
        folder: run.relative_folder(&hello.folder),
        arguments: hello.arguments.clone(),
        python,
        junit: hello
            .junit
            .as_ref()
            .and_then(|junit| Some(junit.file_name()?.to_string_lossy().into_owned())),
    };
    Session::open(run, info, hello.max_failures)
}
