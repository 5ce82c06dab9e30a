//! A program built with the real GoogleTest.

use insta::assert_snapshot;

use crate::support::Project;

const SOURCE: &str = r#"
#include <gtest/gtest.h>
#include <csignal>
#include <fstream>
#include <unistd.h>
TEST(Basic, Passes) { printf("no newline"); }
TEST(Basic, Fails) { FAIL() << "wrong sum"; }
TEST(Basic, Crashes) { raise(SIGSEGV); }
TEST(Basic, Exits) { _exit(0); }
TEST(Basic, Hangs) { sleep(600); }
TEST(Basic, Skips) { GTEST_SKIP() << "needs sm_90"; }
TEST(Basic, DISABLED_Off) {}
TEST(Ruled, NeedsTma) { abort(); }
TEST(Ruled, Known) { FAIL() << "known bug"; }
TEST(Ruled, Flaky) { bool first = access("tried", F_OK); std::ofstream("tried"); EXPECT_FALSE(first) << "first try"; }
struct Sized : testing::TestWithParam<int> {};
TEST_P(Sized, Works) {}
INSTANTIATE_TEST_SUITE_P(Sizes, Sized, testing::Values(16, 32));
struct Broken : testing::Test { static void TearDownTestSuite() { if (getenv("BREAK")) FAIL(); } };
TEST_F(Broken, Passes) {}
"#;

#[test]
#[ignore = "needs GoogleTest; .ci/run installs it"]
fn a_gtest_program_is_listed_ruled_blamed_and_resumed() {
    let mut project = Project::new();
    project.write("it.cc", SOURCE).write("t4.json", r#"{"facts": {"gpu.tma": false}}"#);
    project.write("gpumatrix.yml", "rules: [{tests: Ruled.NeedsTma, requires: gpu.tma}, {tests: Ruled.Known, xfail: true, message: known}]");
    assert!(
        project
            .program("c++", "it.cc -o it -lgtest -lgtest_main -pthread")
            .status()
            .unwrap()
            .success()
    );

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
    Ruled.Flaky flaky Value of: first
    Ruled.Known xfailed expected to fail
    Ruled.NeedsTma skipped requires gpu.tma
    Sizes/Sized.Works/0 passed
    Sizes/Sized.Works/1 passed
    ");
    std::fs::remove_file(project.path("tried")).unwrap();
    project.run("--facts t4.json --timeout 1s --retries 1 -j 2 -- ./it").exits(1);
    assert_eq!(project.results(), expected);

    project.run("--facts t4.json -- ./it '--gtest_filter=Ruled.Known:Broken.*'").exits(0);
    project
        .env("BREAK", "1")
        .run("--facts t4.json -- ./it '--gtest_filter=Ruled.Known:Broken.*'")
        .exits(1)
        .says("outside any test");
}
