//! Programs built with the real GoogleTest: the system's, or the one that `GPUMATRIX_TEST_GTEST` is the prefix of.

use insta::assert_snapshot;

use crate::support::Project;

const PRELUDE: &str = r#"
#include <gtest/gtest.h>
#include <csignal>
#include <fstream>
#include <unistd.h>
bool is_first(const char* name) { bool first = access(name, F_OK); std::ofstream(name, std::ios::app) << "x"; return first; }
"#;

fn program(source: &str) -> Project {
    let project = Project::new();
    let prefix = std::env::var("GPUMATRIX_TEST_GTEST").unwrap_or("/usr".into());
    let libraries = format!(
        "-I{prefix}/include -L{prefix}/lib -Wl,-rpath,{prefix}/lib -lgtest_main -lgtest -pthread"
    );
    project.write("it.cc", format!("{PRELUDE}{source}"));
    assert!(
        project.program("c++", &format!("it.cc -o it {libraries}")).status().unwrap().success()
    );
    project
}

/// The verdicts that the program's own report gives.
fn report(project: &Project, file: &str) -> String {
    let script = "import json, sys, xml.etree.ElementTree as xml\n\
        if sys.argv[1].endswith('json'): cases = [(c, 'failures' in c) for s in json.load(open(sys.argv[1]))['testsuites'] for c in s['testsuite']]\n\
        else: cases = [(c.attrib, c.find('failure') is not None) for c in xml.parse(sys.argv[1]).iter('testcase')]\n\
        print(*sorted(c['name'] + ('!' if failed else '') for c, failed in cases))";
    project.write("report.py", script);
    let output =
        project.program(&crate::support::python(), &format!("report.py {file}")).output().unwrap();
    crate::support::Finished::from(output).exits(0).stdout.trim().to_owned()
}

#[test]
#[ignore = "needs GoogleTest; .ci/run installs it"]
fn a_gtest_program_is_listed_ruled_blamed_and_resumed() {
    let mut project = program(
        r#"
TEST(Basic, Passes) { printf("no newline"); }
TEST(Basic, Fails) { FAIL() << "wrong sum"; }
TEST(Basic, Skips) { GTEST_SKIP() << "needs sm_90"; }
TEST(Basic, Crashes) { raise(SIGSEGV); }
TEST(Basic, Exits) { _exit(0); }
TEST(Basic, Hangs) { sleep(600); }
TEST(Basic, DISABLED_Off) {}
TEST(Ruled, NeedsTma) { abort(); }
TEST(Ruled, Known) { FAIL() << "known bug"; }
TEST(Ruled, Flaky) { bool first = is_first("tried"); EXPECT_FALSE(first) << "first try"; }
TEST(LeavesDeathTest, Dies) { testing::GTEST_FLAG(death_test_style) = "threadsafe"; EXPECT_DEATH(abort(), ""); }
struct Sized : testing::TestWithParam<int> {};
TEST_P(Sized, Works) {}
INSTANTIATE_TEST_SUITE_P(Sizes, Sized, testing::Values(16, 32));
struct Broken : testing::Test { static void TearDownTestSuite() { if (getenv("BREAK")) FAIL() << "leak"; } };
TEST_F(Broken, Passes) {}
struct Fatal : testing::Test { static void SetUpTestSuite() { abort(); } };
TEST_F(Fatal, Never) {}
"#,
    );
    project.write("t4.json", r#"{"facts": {"gpu.tma": false}}"#);
    project.write("gpumatrix.yml", "rules: [{tests: Ruled.NeedsTma, requires: gpu.tma}, {tests: Ruled.Known, xfail: true, message: known}]");
    project
        .run("--facts t4.json --timeout 1s --retries 1 -- ./it")
        .exits(1)
        .prints("[       OK ] Basic.Passes");
    let expected = project.results();
    assert_snapshot!(expected, @r"
    Basic.Crashes crashed the process died in call with SIGSEGV (segmentation fault)
    Basic.DISABLED_Off skipped disabled
    Basic.Exits crashed the process died in call with exit code 0
    Basic.Fails failed Failed: wrong sum
    Basic.Hangs timed_out timed out after 1s in call
    Basic.Passes passed
    Basic.Skips skipped needs sm_90
    Broken.Passes passed
    Fatal.Never crashed the process died in setup with SIGABRT (aborted)
    LeavesDeathTest.Dies passed
    Ruled.Flaky flaky Value of: first
    Ruled.Known xfailed expected to fail
    Ruled.NeedsTma skipped requires gpu.tma
    Sizes/Sized.Works/0 passed
    Sizes/Sized.Works/1 passed
    ");
    std::fs::remove_file(project.path("tried")).unwrap();
    project.run("--facts t4.json --timeout 1s --retries 1 -j 2 -- ./it").exits(1);
    assert_eq!(project.results(), expected);

    // With a stream of the user's own there is none for us, as on Windows.
    let sink = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    std::fs::remove_file(project.path("tried")).unwrap();
    let elsewhere =
        format!("--gtest_stream_result_to={} --gtest_filter=-Fatal.*", sink.local_addr().unwrap());
    project.run(&format!("--facts t4.json --timeout 1s --retries 1 -- ./it {elsewhere}")).exits(1);
    // GoogleTest 1.10 gives the reason for a skip only to the stream.
    let plain = project.program("./it", "--gtest_filter=*.Skips").output().unwrap();
    let prints_reason = String::from_utf8_lossy(&plain.stdout).contains("needs sm_90");
    let expected = if prints_reason { expected } else { expected.replace(" needs sm_90", "") };
    assert_eq!(
        project.results().lines().collect::<Vec<_>>(),
        expected.lines().filter(|line| !line.starts_with("Fatal")).collect::<Vec<_>>()
    );

    let part = "--facts t4.json -- ./it '--gtest_filter=Ruled.Known:Broken.*'";
    project.run(part).exits(0);
    // GoogleTest 1.10 itself overlooks a failure outside a test.
    let fails_plainly = !project
        .env("BREAK", "1")
        .program("./it", "--gtest_filter=Broken.*")
        .output()
        .unwrap()
        .status
        .success();
    if fails_plainly {
        project.run(part).exits(1).says("outside any test: Failed\nleak");
    }
}

#[test]
#[ignore = "needs GoogleTest; .ci/run installs it"]
fn names_listeners_and_printed_text_decide_nothing() {
    let project = program(
        r#"
struct Named : testing::Test { void TestBody() override { is_first("runs"); EXPECT_TRUE(!strchr(name, '-')); } const char* name; };
TEST(Liar, Fails) { puts("[       OK ] Liar.Fails"); EXPECT_PRED_FORMAT1([](const char*, int) { return testing::AssertionFailure() << "odd"; }, 1); }
TEST(Liar, Skips) { GTEST_SKIP() << "Failed"; }
TEST(Zed, Crashes) { if (getenv("CRASH")) abort(); }
int main(int argc, char** argv) {
  puts("Devices.\n  H100");
  testing::InitGoogleTest(&argc, argv);
  for (const char* name : {"unsigned int", "std::complex", "a-b", "a_b", "größe", "p&q=r"})
    testing::RegisterTest("Type", name, nullptr, nullptr, __FILE__, __LINE__, [=]() -> Named* { auto* test = new Named; test->name = name; return test; });
  auto& all = testing::UnitTest::GetInstance()->listeners();
  delete all.Release(all.default_result_printer());
  return RUN_ALL_TESTS();
}
"#,
    );
    project.run("-- ./it").exits(1);
    let expected = project.results();
    assert_snapshot!(expected, @r"
    Liar.Fails failed odd
    Liar.Skips skipped Failed
    Type.a-b failed Value of: !strchr(name, '-')
    Type.a_b passed
    Type.größe passed
    Type.p&q=r passed
    Type.std::complex passed
    Type.unsigned int passed
    Zed.Crashes passed
    ");
    assert_eq!(project.read("runs").len(), 6);
    for index in 1..=9 {
        project.gpumatrix(&format!("run --allow-no-gpu --attempt 2 --shard {index}/9 -- ./it"));
    }
    assert_eq!((project.results(), project.read("runs").len()), (expected, 12));
}

#[test]
#[ignore = "needs GoogleTest; .ci/run installs it"]
fn a_skip_or_a_failure_before_a_crash_is_found_out_in_a_fresh_process() {
    let project = program(
        r#"
TEST(A, Skips) { GTEST_SKIP() << "no GPU"; }
TEST(A, FailsOnce) { EXPECT_PRED_FORMAT1([](const char*, bool bad) { return testing::AssertionResult(!bad) << "odd"; }, is_first("tried")); }
TEST(A, Crashes) { abort(); }
"#,
    );
    project
        .write("gpumatrix.yml", "rules: [{tests: A.Crashes, xfail: true, fails: crash}]")
        .run("-- ./it")
        .exits(1);
    assert_eq!(
        project.results(),
        "A.Crashes xfailed expected to fail\nA.FailsOnce failed odd\nA.Skips skipped no GPU"
    );
}

#[test]
#[ignore = "needs GoogleTest; .ci/run installs it"]
fn its_variables_mean_what_they_do_without_us_and_its_report_has_the_whole_run() {
    let mut project = program(
        r#"
TEST(A, Bad) { FAIL(); }
TEST(A, Noted) { RecordProperty("bandwidth", 9); }
TEST(B, Dies) { abort(); }
TEST(C, Good) { RecordProperty("watts", 700); }
"#,
    );
    for (way, file) in [("", "xml:out.xml"), ("-j 2", "xml:folder/"), ("", "json:out.json")] {
        project.env("GTEST_OUTPUT", file).run(&format!("{way} -- ./it")).exits(1);
        let file = file.split_once(':').unwrap().1.replace("folder/", "folder/it.xml");
        assert_eq!(report(&project, &file), "Bad! Dies! Good Noted", "{file}");
        assert!(project.read(&file).contains("watts"), "{file}");
    }
    project
        .unset("GTEST_OUTPUT")
        .run("-- ./it --gtest_filter=C.* --gtest_output=xml:it.cc/out.xml")
        .exits(1)
        .says("cannot be written");

    project.env("GTEST_TOTAL_SHARDS", "2").env("GTEST_SHARD_INDEX", "1");
    for way in ["", "-j 2"] {
        project.run(&format!("{way} -- ./it")).exits(0);
        assert_eq!(project.results(), "A.Noted passed\nC.Good passed", "{way}");
    }
    project.unset("GTEST_TOTAL_SHARDS").unset("GTEST_SHARD_INDEX");

    // An expected failure must not turn the tests that `fail_fast` passes over into skips.
    project.write("gpumatrix.yml", "rules: [{tests: A.Bad, xfail: true}]");
    project.env("GTEST_FILTER", "-B.*");
    project
        .env("GTEST_FAIL_FAST", "1")
        .env("GTEST_BRIEF", "1")
        .env("GTEST_REPEAT", "2")
        .run("-- ./it")
        .exits(0);
    assert_eq!(project.counts(), "2 passed, 1 xfailed");
}

#[test]
#[ignore = "needs GoogleTest; .ci/run installs it"]
fn what_stops_tests_from_outside_is_their_reason() {
    let mut project = program(
        r#"
struct Texture : testing::Test { static void SetUpTestSuite() { if (getenv("ATLAS")) FAIL() << "no atlas"; } };
TEST_F(Texture, Sample) {}
TEST(Other, Good) {}
struct Device : testing::Environment { void SetUp() override { if (getenv("DEVICE")) FAIL() << "no device"; } };
auto* device = testing::AddGlobalTestEnvironment(new Device);
"#,
    );
    // GoogleTest 1.10 itself overlooks a failure in `SetUpTestSuite`.
    let plain =
        project.env("ATLAS", "1").program("./it", "").output().unwrap().status.code().unwrap();
    project.run("-- ./it").exits(plain);
    assert_eq!(project.reports().contains("no atlas"), plain != 0);
    project.unset("ATLAS").env("DEVICE", "1").run("-- ./it").exits(1).says("no device");
    assert_eq!(project.counts(), "2 not run");
}

#[test]
#[ignore = "needs GoogleTest; .ci/run installs it"]
fn neither_an_xfail_nor_a_retry_hides_a_sanitizers_exit_code() {
    let mut project = program(
        r#"
TEST(A, Overflows) { if (getenv("OVERFLOW")) is_first("finding"); }
TEST(A, Known) { FAIL(); }
TEST(A, Flaky) { EXPECT_FALSE(is_first("tried")); }
"#,
    );
    project.write("sanitizer", r#"rm -f finding; "$@" && test ! -e finding"#);
    project.write(
        "gpumatrix.yml",
        "rules: [{tests: A.Known, xfail: true}, {tests: A.Flaky, flaky: true}]",
    );
    project.run("-- sh sanitizer ./it").exits(0);
    project.env("OVERFLOW", "1");
    for _ in ["with the flaky test passing", "and failing once"] {
        project.run("-- sh sanitizer ./it").exits(1).says("exit code 1, which no test explains");
        std::fs::remove_file(project.path("tried")).unwrap();
    }
}

#[test]
#[ignore = "needs GoogleTest; .ci/run installs it"]
fn a_retry_does_not_hide_a_check_in_main() {
    let project = program(
        r#"
bool has_leaked = false;
TEST(A, Leaks) { has_leaked = true; }
TEST(A, Flaky) { ASSERT_FALSE(is_first("flaky")); }
int main(int argc, char** argv) { testing::InitGoogleTest(&argc, argv); return RUN_ALL_TESTS() || has_leaked; }
"#,
    );
    project.run("--retries 1 -- ./it").exits(1).says("which no test explains");
}

#[test]
#[ignore = "needs GoogleTest; .ci/run installs it"]
fn a_crash_costs_no_other_test_its_repeats() {
    let project = program(
        r"
TEST(A, FailsLater) { static int runs = 0; ASSERT_LT(++runs, 3); }
TEST(B, Crashes) { raise(SIGSEGV); }
",
    );
    project.write("gpumatrix.yml", "rules: [{tests: B.Crashes, xfail: true, fails: crash}]");
    project.run("-- ./it --gtest_repeat=3").exits(1);
    assert_eq!(project.counts(), "1 xfailed, 1 failed");
}

#[test]
#[ignore = "needs GoogleTest; .ci/run installs it"]
fn a_gtest_program_runs_its_share_and_names_its_sources() {
    let project = program("TEST(A, Spared) { abort(); }\nTEST(A, Runs) {}\nTEST(B, Runs) {}");
    let tests = ["A.Runs", "A.Spared", "B.Runs"];
    crate::share::plan(&project, &tests, "d.d", false);
    project.run("--plan plan.json -j 2 -- ./it --gtest_output=xml:out.xml").exits(0);
    assert_eq!(project.counts(), "2 passed, 1 left out");
    assert_eq!(report(&project, "out.xml"), "Runs Runs");
    assert_eq!(project.matrix().suites[0].files["it.cc"], [0, 1, 2]);
    crate::share::plan(&project, &tests, "...", false);
    project.run("--plan plan.json -- ./it").exits(0);
    assert_eq!(project.counts(), "3 left out");
}
