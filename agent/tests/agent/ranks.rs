//! Suites that run as several ranks: under a stand-in launcher, and under the real Open MPI.

use insta::assert_snapshot;

use crate::support::Project;

/// Starts its command twice, as torchrun does, and ends the other rank once one has died.
const LAUNCHER: &str = r#"
import os, subprocess, sys, time
ranks = [subprocess.Popen(sys.argv[1:], env={**os.environ, "RANK": str(n), "WORLD_SIZE": "2"}) for n in range(2)]
while any(rank.poll() is None for rank in ranks):
    time.sleep(0.05)
    if any(rank.returncode not in (None, 0, 1) for rank in ranks):
        for rank in ranks: rank.kill()
sys.exit(any(rank.returncode for rank in ranks))
"#;

const STAND_IN: &str = r#"
RANK = int(os.environ["RANK"])
def barrier(name):
    open(f"{name}-{RANK}", "w").close()
    while not os.path.exists(f"{name}-{1 - RANK}"): time.sleep(0.01)
"#;

const MPI: &str = r"
from mpi4py import MPI
RANK = MPI.COMM_WORLD.rank
def barrier(name): assert set(MPI.COMM_WORLD.allgather(name)) == {name}
";

const TESTS: &str = r#"
def test_a(): barrier("a")
def test_fails_before_a_collective():
    if RANK == 1: raise ValueError("early")
    barrier("b")
def test_c(): barrier("c")
def test_dies():
    if RANK == 1: os.abort()
    barrier("d")
def test_fails_on_both():
    time.sleep(1 - RANK)
    raise OSError(f"from {RANK}")
def test_skips_on_one():
    if RANK == 0: pytest.skip()
def test_z(): barrier("z")
"#;

fn verdicts(project: &Project) -> String {
    project
        .results()
        .lines()
        .map(|line| line.split(" with ").next().unwrap())
        .collect::<Vec<_>>()
        .join("\n")
}

fn assert_one_test_is_blamed_for_each_fault(project: &Project) {
    insta::allow_duplicates! {
        assert_snapshot!(verdicts(project).replace(" without a word, as by os._exit or a kill", ""), @r"
        a passed
        c passed
        dies crashed rank 1: the process died in call
        fails_before_a_collective failed rank 1: ValueError: early
        fails_on_both failed rank 1: OSError: from 1
        skips_on_one passed
        z passed
        ");
    }
}

fn stand_in(tests: &str) -> Project {
    let project = Project::with_tests(&format!("{STAND_IN}{tests}"));
    project.write("ranks.py", LAUNCHER);
    project
}

#[test]
fn every_rank_runs_every_test_in_one_order_and_a_fault_costs_one_test() {
    let project = stand_in(TESTS);
    project.run("-- python ranks.py pytest -p randomly").exits(1);
    assert_one_test_is_blamed_for_each_fault(&project);
    assert_eq!(project.matrix().all_problems().count(), 0);
}

#[test]
fn ranks_can_be_retried_and_sharded_but_not_run_under_j() {
    let project = stand_in(
        "def test_flaky():\n  first = not os.path.exists(f'tried{RANK}')\n  open(f'tried{RANK}', 'w').close()\n  assert not (first and RANK)\ndef test_z(): barrier('z')",
    );
    project.run("--retries 1 -- python ranks.py pytest").exits(0);
    assert_eq!(project.counts(), "1 passed, 1 flaky");
    project.run("--shard 2/2 -- python ranks.py pytest").exits(0);
    assert_eq!(project.results(), "z passed");
    project.run("-j 2 -- python ranks.py pytest").exits(2).says("-j does not work with ranks");
}

fn mpi(project: &mut Project) -> &mut Project {
    let python = std::env::var("GPUMATRIX_TEST_MPI_PYTHON")
        .expect("GPUMATRIX_TEST_MPI_PYTHON names a Python with mpi4py");
    project.env("OMPI_ALLOW_RUN_AS_ROOT", "1").env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
    project.env("OMPI_MCA_rmaps_base_oversubscribe", "1").env("OMPI_MCA_btl", "self,vader");
    // Open MPI passes over loopback once there is a second address, as there is under `.ci/isolated`.
    project.env("OMPI_MCA_oob_tcp_if_include", "lo");
    project.write(
        "gpumatrix.yml",
        format!("suites: {{default: {{command: [mpiexec, -n, '3', '{python}', -m, pytest]}}}}"),
    );
    project
}

#[test]
#[ignore = "needs Open MPI and mpi4py; .ci/run installs them"]
fn pytest_under_mpiexec() {
    let mut project =
        Project::with_tests(&format!("{MPI}{}", TESTS.replace("1 - RANK", "RANK != 1")));
    mpi(&mut project).run("").exits(1);
    assert_one_test_is_blamed_for_each_fault(&project);
    project.run("-j 2").exits(2).says("-j does not work with ranks");
}

const GTEST: &str = r"
#include <gtest/gtest.h>
#include <mpi.h>
#include <unistd.h>
int rank;
void meet(int tag) {
  int most;
  MPI_Allreduce(&tag, &most, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  // Each rank has a stream of its own, so failures that come at one moment have no order.
  if (tag != most) sleep(1);
  ASSERT_EQ(tag, most);
}
TEST(Ring, First) { meet(1); }
TEST(Ring, FailsEarly) { ASSERT_NE(rank, 1); meet(2); }
TEST(Ring, Innocent) { meet(3); }
TEST(Ring, SkipsOnOne) { if (rank == 0) GTEST_SKIP(); }
TEST(Ring, Dies) { if (rank == 2) abort(); meet(4); }
TEST(Ring, Last) { meet(5); }
int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  testing::InitGoogleTest(&argc, argv);
  int code = RUN_ALL_TESTS();
  MPI_Finalize();
  return code;
}
";

#[test]
#[ignore = "needs Open MPI and GoogleTest; .ci/run installs them"]
fn gtest_under_mpiexec() {
    let mut project = Project::new();
    mpi(&mut project).write("it.cc", GTEST);
    assert!(project.program("mpicxx", "it.cc -o it -lgtest -pthread").status().unwrap().success());
    project.run("-- mpiexec -n 3 ./it").exits(1);
    assert_snapshot!(verdicts(&project).replace(" without a word, as by os._exit or a kill", ""), @r"
    Ring.Dies crashed rank 2: the process died in call
    Ring.FailsEarly failed rank 1: Expected: (rank) != (1), actual: 1 vs 1
    Ring.First passed
    Ring.Innocent passed
    Ring.Last passed
    Ring.SkipsOnOne passed
    ");
    assert_eq!(project.matrix().all_problems().count(), 0);
    project.run("-- mpiexec -n 3 ./it --gtest_filter=*st").exits(0);
    project.run("-j 2 -- mpiexec -n 3 ./it").exits(2).says("-j does not work with ranks");
}

#[test]
fn all_ranks_run_the_same_share() {
    let project = Project::with_tests(&format!("{STAND_IN}{TESTS}"));
    let tests = ["a", "c", "dies", "fails_before_a_collective", "fails_on_both", "skips_on_one"]
        .map(|name| format!("test_it.py::test_{name}"));
    crate::share::plan(&project, &tests.each_ref().map(String::as_str), ".d....", false);
    project
        .write("launch.py", LAUNCHER)
        .run("--plan plan.json -- python launch.py pytest")
        .exits(0);
    assert_eq!(project.counts(), "2 passed, 5 left out");
}
