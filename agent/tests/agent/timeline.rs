//! Which process ran each test of a suite, and when.

use crate::support::Project;

/// Every test leaves a file that says when it ran, and in which process.
const CONFTEST: &str = r#"
import os, time, pytest
@pytest.fixture(autouse=True)
def log(request):
    start = time.time()
    yield
    os.makedirs("log", exist_ok=True)
    with open(f"log/{os.getpid()}", "a") as file: print(start, time.time(), request.node.nodeid, file=file)
"#;

pub(crate) struct Ran {
    pub(crate) test: String,
    pub(crate) process: String,
    pub(crate) start: f64,
    pub(crate) end: f64,
}

/// The tests in the order in which they started.
pub(crate) fn log(project: &Project) -> Vec<Ran> {
    let mut log = Vec::new();
    for file in std::fs::read_dir(project.path("log")).unwrap() {
        let process = file.unwrap().file_name().into_string().unwrap();
        for line in project.read(&format!("log/{process}")).lines() {
            let [start, end, test] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            log.push(Ran {
                test: test.into(),
                process: process.clone(),
                start: start.parse().unwrap(),
                end: end.parse().unwrap(),
            });
        }
    }
    std::fs::remove_dir_all(project.path("log")).unwrap();
    log.sort_by(|a, b| a.start.total_cmp(&b.start));
    log
}

pub(crate) fn logged(tests: &str) -> Project {
    let project = Project::with_tests(tests);
    project.write("conftest.py", CONFTEST);
    project
}
