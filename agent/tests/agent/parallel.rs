//! The order of work under `-j`, and `--shard`.

use std::collections::{BTreeMap, BTreeSet};

use gpumatrix_matrix::verdict::Status;

use crate::support::Project;
use crate::timeline::{log, logged};

#[test]
fn classes_stay_together_and_every_worker_imports_every_file() {
    let project = logged("");
    for file in 0..12 {
        let source = "import os, time\nos.makedirs('imports', exist_ok=True)\nopen(f'imports/{__name__}-{os.getpid()}', 'w').close()\n\
            class TestA:\n  def test_1(self): time.sleep(.05)\n  def test_2(self): time.sleep(.05)";
        project.write(&format!("test_{file}.py"), source);
    }
    project.run("-j 3 -- pytest").exits(0).prints("3 workers [24 items]").prints("24 passed");
    let mut processes = BTreeMap::<_, BTreeSet<_>>::new();
    for ran in log(&project) {
        processes
            .entry(ran.test.rsplit_once("::").unwrap().0.to_owned())
            .or_default()
            .insert(ran.process);
    }
    assert!(processes.len() == 12 && processes.values().all(|processes| processes.len() == 1));
    assert_eq!(std::fs::read_dir(project.path("imports")).unwrap().count(), 3 * 12);
}

#[test]
fn last_times_failures_go_first_and_then_the_longest() {
    let classes = (0..6)
        .map(|n| format!("class TestShort{n}:\n  def test_it(self): time.sleep(.1)\n"))
        .collect::<Vec<_>>()
        .concat();
    let project = logged(&format!(
        "{classes}class TestLong:\n  def test_it(self): time.sleep(1)\nclass TestFails:\n  def test_it(self): assert 0"
    ));
    project.run("-- pytest").exits(1);
    log(&project);
    project.run("-j 2 -- pytest").exits(1);
    let started: Vec<_> = project
        .reports()
        .lines()
        .filter_map(|line| {
            serde_json::from_str::<serde_json::Value>(line).unwrap()["start"]["test"].as_u64()
        })
        .collect();
    let first_of_each: BTreeMap<_, _> =
        log(&project).into_iter().rev().map(|ran| (ran.process, ran.test)).collect();
    assert!(
        first_of_each.values().any(|test| test.contains("Fails")) && started[..3].contains(&6),
        "{started:?}"
    );
}

#[test]
fn a_class_that_is_the_long_pole_is_shared_and_keeps_its_fixtures_right() {
    let project = logged(
        r#"
@pytest.fixture(scope="class")
def resource():
    held = [True]
    yield held
    held.clear()
class TestLong:
    @pytest.mark.parametrize("n", range(10))
    def test_it(self, resource, n):
        time.sleep(.6)
        assert resource
def test_other(): pass
"#,
    );
    project.run("-j 2 -- pytest").exits(0);
    let processes: BTreeSet<_> = log(&project)
        .into_iter()
        .filter(|ran| ran.test.contains("TestLong"))
        .map(|ran| ran.process)
        .collect();
    assert_eq!(processes.len(), 2);
}

#[test]
fn an_exclusive_test_runs_beside_no_other() {
    let classes = (0..6)
        .map(|n| format!("class Test{n}:\n  def test_it(self): time.sleep(.3)\n"))
        .collect::<Vec<_>>()
        .concat();
    let project = logged(&classes);
    project.write("gpumatrix.yml", "rules: [{tests: ['*::Test1', '*::Test2'], exclusive: true}]");
    for way in ["-j 3 -- pytest", "-- pytest -n 3"] {
        project.run(way).exits(0);
        let log = log(&project);
        assert_eq!(log.len(), 6);
        for alone in
            log.iter().filter(|ran| ran.test.contains("Test1") || ran.test.contains("Test2"))
        {
            assert_eq!(
                log.iter()
                    .filter(|other| other.start < alone.end && alone.start < other.end)
                    .count(),
                1,
                "{way}"
            );
        }
    }
}

#[test]
fn workers_share_a_hash_seed_and_an_id_that_one_cannot_find_is_not_run() {
    let waits =
        "def test_b(): time.sleep(1)\nclass TestLonger:\n  def test_1(self): time.sleep(1)\n";
    let classes = |id: &str| {
        (0..4).map(|n| format!("class Test{n}:\n  @pytest.mark.parametrize('x', [{id}])\n  def test_it(self, x): time.sleep(.5)\n")).collect::<Vec<_>>().concat()
    };
    Project::with_tests(&(classes("hash('a')") + waits)).run("-j 3 -- pytest").exits(0);
    Project::with_tests(&(classes("os.getpid()") + waits))
        .run("-j 3 -- pytest")
        .exits(4)
        .says("did not collect this id");
}

#[test]
fn it_does_not_go_with_xdist_or_a_script() {
    let project = Project::with_tests("def test_a(): pass");
    project.run("-j 2 -- pytest -n 2").exits(2).says("-j and xdist's -n");
    project.run("-j 2 -- python all.py").exits(2).says("-j needs a command that is one pytest");
    project
        .write("pytest.ini", "[pytest]\naddopts = -n 2")
        .run("-j 2 -- pytest")
        .exits(2)
        .says("-j and xdist's -n");
    assert_eq!(project.reports(), "");
    project.run("-j 2 -- pytest -n 0").exits(0);
}

#[test]
fn shards_run_every_test_once_and_must_add_up() {
    let project = logged("@pytest.mark.parametrize('n', range(10))\ndef test_n(n): pass");
    let shard =
        |way: &str| project.gpumatrix(&format!("run --allow-no-gpu {way} -p randomly")).exits(0);
    shard("--shard 1/3 -- pytest");
    shard("--shard 2/3 -j 2 -- pytest");
    assert_eq!(project.matrix().rows[0].problems[0].message, "no report of shard 3/3");
    shard("--shard 3/3 -- pytest -n 2");
    assert_eq!(
        (project.matrix().status(), project.counts(), log(&project).len()),
        (Status::Passed, "10 passed".into(), 10)
    );

    shard("--shard 3/3 --attempt 2 -- pytest -k 'not 0'");
    assert!(project.matrix().rows[0].problems[0].message.contains("did not split one collection"));
}

#[test]
fn a_file_is_imported_as_it_would_be_before_any_test() {
    let fixture = "import os, pytest\n@pytest.fixture(scope='session', autouse=True)\ndef simulate(): os.environ['SIMULATED'] = '1'";
    let leak = "import os\ndef pytest_runtest_call(): os.environ['SIMULATED'] = '1'";
    let hook =
        "def pytest_collection_finish(session):\n  for item in session.items: item.module.SEEN = 1";
    for conftest in [fixture, leak, hook] {
        let project = Project::new();
        project.write("conftest.py", conftest);
        for file in 0..6 {
            let check = if conftest == hook { "SEEN" } else { "True" };
            let source = format!(
                "import os, time, pytest\n@pytest.mark.skipif('SIMULATED' in os.environ, reason='no')\ndef test_it():\n  time.sleep(.3)\n  assert {check}"
            );
            project.write(&format!("test_{file}.py"), source);
        }
        project.run("-j 2 -- pytest").exits(0);
        assert_eq!(project.counts(), "6 passed", "{conftest}");
    }
}
