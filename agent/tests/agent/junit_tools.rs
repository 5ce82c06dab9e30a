//! The JUnit files that the real tools write for tiny projects. These tests hold the table in `docs/junit.md`
//! to the truth, also where it says what a file cannot tell.

use std::fmt::Write;

use insta::assert_snapshot;

use crate::support::{Finished, Project};

/// A path in the folder that `.ci/install` fills.
fn tool(path: &str) -> String {
    let tools = std::env::var("TOOLS").expect("this test needs the tools of .ci/install");
    format!("{tools}/{path}")
}

/// A project in which cmake, ctest, lit and meson are on `PATH`.
fn project() -> Project {
    let mut project = Project::new();
    let path = format!("{}:{}", tool("junit-writers/bin"), std::env::var("PATH").unwrap());
    project.env("PATH", path);
    project
}

fn prepare(project: &Project, program: &str, line: &str) {
    Finished::from(project.program(program, line).output().unwrap()).exits(0);
}

/// A project with the program `./it`, built against what is installed in the tool folder `prefix`.
fn built(prefix: &str, libraries: &str, source: &str) -> Project {
    let (project, prefix) = (project(), tool(prefix));
    project.write("it.cc", source);
    let paths = format!("-I{prefix}/include -L{prefix}/lib -Wl,-rpath,{prefix}/lib");
    prepare(&project, "c++", &format!("-std=c++17 it.cc -o it {paths} {libraries}"));
    project
}

#[test]
#[ignore = "needs ctest; .ci/run installs it"]
fn ctest() {
    let mut list = "cmake_minimum_required(VERSION 3.21)\nproject(k NONE)\nenable_testing()\n\
        add_subdirectory(other)\nadd_test(NAME no_program COMMAND ./missing)\n\
        add_test(NAME not_a_program COMMAND ${CMAKE_SOURCE_DIR}/gpus.json)\n"
        .to_owned();
    for (name, script, properties) in [
        ("passes", "true", ""),
        ("fails", "echo wrong sum && false", ""),
        ("twin", "echo the first && false", ""),
        ("will_fail", "false", "WILL_FAIL ON"),
        ("will_fail_but_passes", "echo fine", "WILL_FAIL ON"),
        ("skip_code", "exit 77", "SKIP_RETURN_CODE 77"),
        ("skip_text", "echo no GPU", "SKIP_REGULAR_EXPRESSION GPU"),
        ("disabled", "true", "DISABLED ON"),
        ("slow", "exec sleep 60", "TIMEOUT 1"),
        ("segv", "kill -SEGV $$", ""),
        ("term", "kill -TERM $$", ""),
        ("trap", "kill -TRAP $$", ""),
        ("no_file", "true", "REQUIRED_FILES missing"),
        ("no_folder", "true", "WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}/missing"),
        ("two_gpus", "true", "RESOURCE_GROUPS 2,gpus:1"),
        ("setup", "echo no data && false", "FIXTURES_SETUP data"),
        ("after_setup", "true", "FIXTURES_REQUIRED data"),
    ] {
        writeln!(list, "add_test(NAME {name} COMMAND sh -c \"{script}\")").unwrap();
        writeln!(list, "set_tests_properties({name} PROPERTIES LABELS k {properties})").unwrap();
    }
    let project = project();
    project.write("CMakeLists.txt", list);
    project.write("other/CMakeLists.txt", "add_test(NAME twin COMMAND true)");
    let one_gpu = r#"{"version": {"major": 1, "minor": 0}, "local": [{"gpus": [{"id": "0"}]}]}"#;
    project.write("gpus.json", one_gpu);
    prepare(&project, "cmake", "-G Ninja -B build");
    let options = format!("--resource-spec-file {}", project.path("gpus.json").display());
    project
        .run(&format!(
            "--junit build/r.xml -- ctest --test-dir build --output-junit r.xml {options}"
        ))
        .exits(1);
    assert_snapshot!(project.results(), @r"
    after_setup failed Fixture dependency failed
    disabled skipped disabled
    fails failed Failed: wrong sum
    no_file failed Required Files Missing
    no_folder failed Failed to change working directory
    no_program failed Unable to find executable
    not_a_program failed BAD_COMMAND
    passes passed
    segv crashed SEGFAULT
    setup failed Failed: no data
    skip_code skipped SKIP_RETURN_CODE=77
    skip_text skipped SKIP_REGULAR_EXPRESSION_MATCHED
    slow timed_out Timeout
    term crashed Subprocess terminated
    trap crashed SIGTRAP
    twin failed Failed: the first
    two_gpus failed Insufficient resources
    will_fail passed
    will_fail_but_passes failed Failed: fine
    ");
}

#[test]
#[ignore = "needs Catch2; .ci/run installs it"]
fn catch2() {
    let source = r#"
#include <catch2/catch_test_macros.hpp>
#include <csignal>
#include <stdexcept>
TEST_CASE("passes") { CHECK(true); }
TEST_CASE("fails") { CHECK(1 == 2); }
TEST_CASE("throws") { throw std::runtime_error("no device"); }
TEST_CASE("skips") { SKIP("needs sm_90"); }
TEST_CASE("may_fail", "[!mayfail]") { CHECK(1 == 2); }
TEST_CASE("should_throw", "[!shouldfail]") { throw std::runtime_error("known"); }
TEST_CASE("should_fail_but_passes", "[!shouldfail]") { CHECK(true); }
TEST_CASE("crashes", "[!mayfail]") { SECTION("here") { raise(SIGSEGV); } }
TEST_CASE("after") { CHECK(true); }
"#;
    let project = built("junit-libraries", "-lCatch2Main -lCatch2", source);
    let run = |tests| {
        project.run(&format!("--junit r.xml -- ./it -r junit -o r.xml --order decl {tests}"))
    };
    run("").exits(1).says("the tests after that are missing");
    assert_snapshot!(project.results(), @r"
    it.global::crashes passed
    it.global::crashes/here crashed SIGSEGV - Segmentation violation signal
    it.global::fails failed 1 == 2
    it.global::may_fail xfailed tagged [!mayfail] or [!shouldfail]
    it.global::passes passed
    it.global::should_fail_but_passes passed
    it.global::should_throw xfailed tagged [!mayfail] or [!shouldfail]
    it.global::skips skipped needs sm_90
    it.global::throws failed no device
    ");
    run("passes,may_fail,should_throw").exits(0);
    // Only the exit code tells of an unexpected pass.
    run("may_fail,should_fail_but_passes").exits(1).says("which its JUnit files do not explain");
}

#[test]
#[ignore = "needs doctest; .ci/run installs it"]
fn doctest() {
    let source = r#"
#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>
#include <csignal>
#include <stdexcept>
#include <unistd.h>
TEST_CASE("passes") { CHECK(true); }
TEST_CASE("fails") { CHECK(1 == 2); }
TEST_CASE("throws") { throw std::runtime_error("no device"); }
TEST_CASE("skips" * doctest::skip()) {}
TEST_CASE("should_fail" * doctest::should_fail()) { CHECK(1 == 2); }
TEST_CASE("should_fail_but_passes" * doctest::should_fail()) { CHECK(true); }
TEST_CASE("slow" * doctest::timeout(0.01)) { usleep(50000); }
TEST_SUITE("first") { TEST_CASE("twin") { CHECK(2 == 3); } }
TEST_SUITE("second") { TEST_CASE("twin") { CHECK(true); } }
TEST_CASE("crashes") { raise(SIGSEGV); }
TEST_CASE("after") {}
"#;
    let project = built("junit-libraries", "", source);
    let run = |options| project.run(&format!("--junit r.xml -- ./it -r=junit -o=r.xml {options}"));
    run("").exits(1).says("the tests after that are missing");
    assert_snapshot!(project.results(), @r"
    it.cc::crashes crashed SIGSEGV - Segmentation violation signal
    it.cc::fails failed 1 == 2
    it.cc::passes passed
    it.cc::should_fail failed 1 == 2
    it.cc::should_fail_but_passes xpassed Should have failed, but didn't
    it.cc::slow timed_out Test case exceeded time limit of 0.010000
    it.cc::throws failed exception: no device
    it.cc::twin failed 2 == 3
    ");
    run("--abort-after=1").exits(1).says("the tests after that are missing");
}

#[test]
#[ignore = "needs meson; .ci/run installs it"]
fn meson() {
    let mut list = "project('k')\nsh = find_program('sh')\n".to_owned();
    for (name, script, options) in [
        ("passes", "true", ""),
        ("fails", "false", ""),
        ("skips", "exit 77", ""),
        ("hard_error", "exit 99", ""),
        ("crashes", "kill -SEGV $$", ""),
        ("should_fail", "false", "should_fail: true"),
        ("should_fail_but_passes", "true", "should_fail: true"),
        ("slow", "exec sleep 60", "timeout: 1"),
        ("twin", "false", ""),
        ("twin", "true", ""),
        ("tap", r#"echo 1..2; echo "not ok 1 # TODO"; echo "ok 2 # TODO""#, "protocol: 'tap'"),
        ("tap_dies", "echo 1..2; echo ok 1; kill -SEGV $$", "protocol: 'tap'"),
    ] {
        writeln!(list, "test('{name}', sh, args: ['-c', '{script}'], {options})").unwrap();
    }
    let project = project();
    project.write("meson.build", list);
    prepare(&project, "meson", "setup build");
    let run = |tests| {
        project
            .run(&format!("--junit 'build/meson-logs/*.xml' -- meson test -C build -j 1 {tests}"))
    };
    run("").exits(1);
    assert_snapshot!(project.results(), @r"
    k.k:tap::1 passed
    k.k:tap::2 xpassed Test unexpectedly passed.
    k.k:tap_dies::1 passed
    k::k:crashes failed failed without a message
    k::k:fails failed failed without a message
    k::k:hard_error failed failed without a message
    k::k:passes passed
    k::k:should_fail passed
    k::k:should_fail_but_passes xpassed Test unexpectedly passed.
    k::k:skips skipped
    k::k:slow timed_out Test did not finish before configured timeout.
    k::k:twin failed failed without a message
    ");
    // Only the exit code tells that a TAP program died.
    run("tap_dies").exits(1).says("which its JUnit files do not explain");
}

#[test]
#[ignore = "needs lit; .ci/run installs it"]
fn lit() {
    let project = project();
    let config = "import lit.formats\nconfig.name = 'k'\nconfig.suffixes = ['.test']\n\
        config.test_format = lit.formats.ShTest()";
    project.write("lit.cfg", config);
    for (name, script) in [
        ("crashes", "RUN: sh -c 'kill -SEGV $$'"),
        ("fails", "RUN: false"),
        ("filtered", "RUN: true"),
        ("passes", "RUN: true"),
        ("slow", "RUN: sleep 60"),
        ("unresolved", "nothing"),
        ("unsupported", "REQUIRES: gpu\nRUN: true"),
        ("xfail", "XFAIL: *\nRUN: false"),
        ("xpass", "XFAIL: *\nRUN: true"),
    ] {
        project.write(&format!("{name}.test"), script);
    }
    let run = |options| {
        project.run(&format!("--junit r.xml -- lit --xunit-xml-output r.xml {options}")).exits(1);
        project.results()
    };
    assert_snapshot!(run(". --timeout 5 --filter-out filtered"), @r"
    k.k::crashes.test crashed Exit Code: -11
    k.k::fails.test failed Exit Code: 1
    k.k::filtered.test deselected Test not selected (--filter, --max-tests)
    k.k::passes.test passed
    k.k::slow.test timed_out Reached timeout of 5 seconds
    k.k::unresolved.test failed Test has no 'RUN:' line
    k.k::unsupported.test skipped Missing required feature(s): gpu
    k.k::xfail.test passed
    k.k::xpass.test xpassed marked XFAIL
    ");
    assert_snapshot!(run("--max-failures 1 -j 1 --order lexical fails.test passes.test"), @r"
    k.k::fails.test failed Exit Code: 1
    k.k::passes.test not_run lit stopped before this test
    ");
}

const GOOGLETEST: &str = r#"
#include <gtest/gtest.h>
#include <cstdlib>
struct Gpu : testing::Environment { void SetUp() override { if (getenv("NO_GPU")) GTEST_SKIP(); } };
auto* gpu = testing::AddGlobalTestEnvironment(new Gpu);
TEST(A, Fails) { FAIL() << "wrong sum"; }
TEST(A, Passes) {}
TEST(B, Passes) {}
TEST(B, DISABLED_Off) {}
struct Broken : testing::Test { static void SetUpTestSuite() { FAIL() << "no memory"; } };
TEST_F(Broken, Never) {}
struct Skipped : testing::Test { static void SetUpTestSuite() { GTEST_SKIP(); } };
TEST_F(Skipped, Never) {}
"#;

fn googletest(project: &Project, variables: &str, options: &str) -> Finished {
    project
        .run(&format!("--junit r.xml -- env {variables} ./it --gtest_output=xml:r.xml {options}"))
}

#[test]
#[ignore = "needs GoogleTest; .ci/run installs it"]
fn googletest_1_18() {
    let project = built("gtest-1.18", "-lgtest_main -lgtest -pthread", GOOGLETEST);
    googletest(&project, "", "").exits(1);
    assert_snapshot!(project.results(), @r"
    (nameless test 1) failed Failed: no memory
    A.Fails failed Failed: wrong sum
    A.Passes passed
    B.DISABLED_Off skipped disabled
    B.Passes passed
    Broken.Never skipped
    Skipped.Never skipped
    ");
    googletest(&project, "", "--gtest_filter=Skipped.*:B.*").exits(0);
    googletest(&project, "", "--gtest_filter=A.*:B.* --gtest_fail_fast").exits(1);
    assert_snapshot!(project.results(), @r"
    A.Fails failed Failed: wrong sum
    A.Passes not_run GoogleTest never started it, after a failure
    B.DISABLED_Off skipped disabled
    B.Passes not_run GoogleTest never started it, after a failure
    ");
    googletest(&project, "NO_GPU=1 TZ=WEST5", "--gtest_filter=B.*").exits(4);
    assert_snapshot!(project.results(), @r"
    B.DISABLED_Off skipped disabled
    B.Passes not_run GoogleTest never started it: a global Environment skipped or failed
    ");
    googletest(&project, "", "--gtest_filter=A.Passes --gtest_list_tests").exits(4);
    assert_eq!(project.results(), "Passes not_run GoogleTest only listed this test");
}

#[test]
#[ignore = "needs GoogleTest; .ci/run installs it"]
fn googletest_1_13_hides_the_failure_of_a_suites_setup() {
    let project = built("junit-libraries", "-lgtest_main -lgtest -pthread", GOOGLETEST);
    googletest(&project, "", "--gtest_filter=Broken.*:A.Passes").exits(1);
    assert_snapshot!(project.results(), @r"
    A.Passes passed
    Broken.Never not_run GoogleTest never started it: SetUpTestSuite failed
    ");
}

#[test]
fn pytest_with_reruns() {
    let project = Project::with_tests(
        "@pytest.fixture\ndef leaky():\n    yield\n    raise OSError('leak')\n\
        def test_known(): assert 0\n\
        def test_known_and_leaky(leaky): assert 0\n",
    );
    project.write("gpumatrix.yml", "rules: [{tests: '*known*', xfail: true}]");
    for options in ["", "--reruns 2"] {
        project.run(&format!("--junit r.xml -- pytest --junitxml r.xml {options}")).exits(1);
        assert_eq!(
            project.results(),
            "test_it::test_known xfailed expected to fail\ntest_it::test_known_and_leaky failed OSError: leak"
        );
    }
}
