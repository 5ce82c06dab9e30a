use gpumatrix_matrix::verdict::Status;
use insta::assert_snapshot;

use crate::support::{cells, merged, problems};

fn read(xml: &str) -> String {
    cells(&merged("", &[("r.xml", xml)]))
}

/// The verdicts of a suite with these `cases`, under `rules`, and then its status and problems.
fn judged(rules: &str, suite: &str, cases: &str) -> String {
    let xml = format!("<testsuite name='{suite}'>{cases}</testsuite>");
    let matrix = merged(&format!("rules: [{rules}]"), &[("r.xml", xml)]);
    format!("{}\n{:?} {:?}", cells(&matrix), matrix.status(), problems(&matrix))
}

#[test]
fn pytest_dialect() {
    let xml = r#"<testsuites><testsuite name="pytest">
<testcase classname="t" name="assert"><failure message="assert 1 == 2">x</failure></testcase>
<testcase classname="t" name="fixture"><error message="failed on setup with &quot;OSError: no&quot;"/></testcase>
<testcase classname="t" name="skip[a&lt;b]"><skipped type="pytest.skip" message="why">/r/t.py:3: why</skipped></testcase>
<testcase classname="t" name="skip_then_error"><skipped message="why"/><error message="broke"/></testcase>
<testcase classname="t" name="xfail"><skipped type="pytest.xfail" message="bug"/></testcase>
<testcase classname="t" name="xpass"><failure message="[XPASS(strict)] bug"/></testcase>
<testcase classname="t" name="rerun"/><testcase classname="t" name="rerun"><failure message="still"/></testcase>
<testcase classname="t" name="worker"><error message="failed on setup with &quot;worker 'gw0' crashed while running 'x'&quot;"/></testcase>
<testcase classname="t" name="slow"><failure message="Failed: Timeout (&gt;2.0s) from pytest-timeout."/></testcase>
<testcase classname="" name="u"><error message="collection failure">u.py:1: in x
E   ImportError: no cupy</error></testcase>
<testcase classname="" name="v"><skipped message="collection skipped">('/r/v.py', 2, 'Skipped: no CUDA')</skipped></testcase>
<testcase time="0.000"/>
</testsuite></testsuites>"#;
    assert_snapshot!(read(xml), @r"
    r (nameless test 1) not_run pytest was interrupted during this test
    r t::assert failed AssertionError: assert 1 == 2
    r t::fixture failed OSError: no
    r t::rerun failed still
    r t::skip[a<b] skipped why
    r t::skip_then_error failed broke
    r t::slow timed_out Failed: Timeout (>2.0s) from pytest-timeout.
    r t::worker crashed worker 'gw0' crashed while running 'x'
    r t::xfail xfailed bug
    r t::xpass xpassed bug
    r u failed ImportError: no cupy
    r v skipped no CUDA
    ");
}

#[test]
fn other_dialects() {
    let xml = r#"<testsuites><testsuite>
<testcase classname="G" name="DISABLED_A" status="notrun" result="suppressed"/>
<testcase classname="G" name="B" result="completed"><failure message="g.cc:4&#10;Expected 1"/><skipped/></testcase>
<testcase classname="c_missing" name="c_missing" status="notrun"><skipped message="Unable to find executable"/></testcase>
<testcase classname="c_segv" name="c_segv" status="fail"><failure message="SEGFAULT"/></testcase>
<testcase classname="c_out" name="c_out" status="fail"><failure message="Failed"/><system-out>no device</system-out></testcase>
<testcase classname="n" name="flaky"><flakyFailure message="once"/></testcase>
<testcase classname="n" name="slow"><failure type="test timeout"/><rerunFailure type="test timeout"/></testcase>
<testcase classname="j" name="two_suites"><failure>first</failure></testcase>
</testsuite><testsuite><testcase classname="j" name="two_suites"/></testsuite></testsuites>"#;
    assert_snapshot!(read(xml), @r"
    r G.B failed Expected 1
    r G.DISABLED_A skipped disabled
    r c_missing failed Unable to find executable
    r c_out failed Failed: no device
    r c_segv crashed SEGFAULT
    r j::two_suites failed first
    r n::flaky flaky once
    r n::slow timed_out test timeout
    ");
}

#[test]
fn of_cases_with_one_name_the_worst_stands() {
    let (fails, passes) =
        (r#"<testcase name="a"><failure>no</failure></testcase>"#, r#"<testcase name="a"/>"#);
    for suite in ["other", "pytest"] {
        for cases in [[fails, passes, passes], [passes, fails, passes], [passes, passes, fails]] {
            assert_eq!(judged("", suite, &cases.concat()), "r a failed no\nFailed []", "{cases:?}");
        }
    }
    let flaky_twin = format!(r#"{fails}<testcase name="a"><flakyFailure/></testcase>"#);
    assert_eq!(judged("", "surefire", &flaky_twin), "r a failed no\nFailed []");
}

#[test]
fn only_in_pytests_files_is_an_empty_case_an_attempt_that_was_rerun() {
    let verdict = |xml: &str| {
        let cases = r#"<testcase name="a"/><testcase name="a"><failure/></testcase>"#;
        let files = [("r.xml", xml.replace("CASES", cases))];
        merged("rules: [{tests: a, xfail: true}]", &files).status()
    };
    assert_eq!(verdict("<testsuite name='pytest'>CASES</testsuite>"), Status::Passed);
    let renamed =
        "<testsuites name='pytest tests'><testsuite name='k'>CASES</testsuite></testsuites>";
    assert_eq!(verdict(renamed), Status::Passed);
    assert_eq!(verdict("<testsuite name='k'>CASES</testsuite>"), Status::Xpassed);
    let two_sessions = "<testsuites><testsuite name='pytest'><testcase name='a'/></testsuite>\
        <testsuite name='pytest'>CASES</testsuite></testsuites>";
    assert_eq!(verdict(two_sessions), Status::Xpassed);
}

#[test]
fn an_xfail_of_the_body_does_not_excuse_the_teardown_after_it() {
    let cases = r#"<testcase name="a"><failure message="known"/></testcase>
<testcase name="a"><error message='failed on teardown with "OSError: leak"'/></testcase>"#;
    assert_eq!(
        judged("{tests: a, xfail: true}", "pytest", cases),
        "r a failed OSError: leak\nFailed []"
    );
}

#[test]
fn of_a_cases_children_the_worst_stands() {
    let cases = r#"<testcase name="a"><failure message="[XPASS(strict)] bug"/><skipped/></testcase>
<testcase name="b"><skipped type="pytest.xfail" message="bug"/><skipped/></testcase>"#;
    assert_eq!(judged("", "pytest", cases), "r a xpassed bug\nr b xfailed bug\nXpassed []");
}

#[test]
fn ctest_skips_only_what_it_calls_a_skip() {
    let case = |name: &str, status: &str, tag: &str, message: &str| {
        format!(
            r#"<testcase name="{name}" classname="{name}" status="{status}"><{tag} message="{message}"/></testcase>"#
        )
    };
    let cases = [
        case("code", "notrun", "skipped", "SKIP_RETURN_CODE=77"),
        case("gpus", "notrun", "skipped", "Insufficient resources"),
        case("new", "notrun", "skipped", "A cause of a later version"),
        case("trap", "fail", "failure", "SIGTRAP"),
        case("windows", "fail", "failure", "Exit code 0xc0000409&#10;"),
        case("other_tool", "skipped", "skipped", "no GPU"),
        case("other_tools_words", "", "failure", "SIGN is wrong"),
        r#"<testcase name="a" classname="renamed"><skipped message="Required Files Missing"/></testcase>"#.into(),
    ];
    let old = r#"<testcase name="a" classname="a" status="fail"><failure message=""/><system-out>no device</system-out></testcase>"#;
    assert_eq!(judged("", "k", old), "r a failed Failed: no device\nFailed []");
    assert_snapshot!(judged("", "k", &cases.concat()), @r"
    r code skipped SKIP_RETURN_CODE=77
    r gpus failed Insufficient resources
    r new failed A cause of a later version
    r other_tool skipped no GPU
    r other_tools_words::other_tools_words failed SIGN is wrong
    r renamed::a failed Required Files Missing
    r trap crashed SIGTRAP
    r windows crashed 0xC0000409 fail-fast abort or stack buffer overrun: Exit code 0xc0000409
    Failed []
    ");
}

#[test]
fn catch2_and_doctest_tell_expected_failures_and_signals() {
    let allowed = r#"<skipped message="TEST_CASE tagged with !mayfail"/>"#;
    let abort = "SIGABRT - Abort (abnormal termination) signal";
    let known = format!(r#"<testcase name="a">{allowed}<failure message="1==2"/></testcase>"#);
    assert_eq!(
        judged("", "k", &known),
        "r a xfailed tagged [!mayfail] or [!shouldfail]\nPassed []"
    );

    // The tests after a crash are not in the file, so even an expected one is not green.
    for crash in [
        format!(
            "{allowed}<error type='CHECK'>\nFAILED:\n  {{Unknown}}\n{abort}\nat a.cc:1</error>"
        ),
        format!("<error message='exception'>\n  {abort}\n</error>"),
    ] {
        let case = format!("<testcase name='a'>{crash}</testcase>");
        assert!(judged("", "k", &case).starts_with(&format!("r a crashed {abort}\nFailed")));
        let expected = judged("{tests: a, xfail: true, fails: crash}", "k", &case);
        assert!(expected.contains("Incomplete") && expected.contains("are missing"), "{expected}");
    }

    let cases = r#"<testcase name="internal"><internalError message="bad"/></testcase>
<testcase name="stop"><error message="abort_after">Too many failed asserts</error></testcase>
<testcase name="twice"><error message="should_fail">Should have failed exactly 2 times, but didn't</error></testcase>"#;
    assert_snapshot!(judged("", "k", cases), @r#"
    r internal failed bad
    r stop failed abort_after: Too many failed asserts
    r twice failed should_fail: Should have failed exactly 2 times, but didn't
    Failed ["r: r.xml: the program ended in the middle of its run, and the tests after that are missing"]
    "#);
}

#[test]
fn meson_and_lit_tell_more_in_their_text() {
    let cases = r#"<testcase name="lit_16"><failure>Script:
--
: 'RUN: at line 1'; true
--
Exit Code: 0
</failure></testcase>
<testcase name="lit_quoted"><failure message="wrong">Exit Code: 0</failure></testcase>
<testcase name="lit_stopped"><skipped message="User interrupt"/></testcase>
<testcase name="meson_interactive"><skipped>Test output was not parsed.</skipped></testcase>
<testcase name="meson_quoted"><failure>got: Test unexpectedly passed.</failure></testcase>
<testcase name="meson_stopped"><error>Test was interrupted by user.</error></testcase>
<testcase name="meson_xpass"><failure>Test unexpectedly passed.</failure></testcase>"#;
    assert_snapshot!(judged("", "k", cases), @r"
    r lit_16 xpassed marked XFAIL
    r lit_quoted failed wrong
    r lit_stopped not_run lit stopped before this test
    r meson_interactive not_run Test output was not parsed.
    r meson_quoted failed got: Test unexpectedly passed.
    r meson_stopped not_run Test was interrupted by user.
    r meson_xpass xpassed Test unexpectedly passed.
    Failed []
    ");
}

#[test]
fn a_gtest_case_without_a_start_did_not_run() {
    let case = |name: &str, result: &str, time: &str, start: &str| {
        format!(
            r#"<testcase classname="G" name="{name}" status="run" result="{result}" time="{time}" timestamp="{start}"/>"#
        )
    };
    let cases = [
        case("East", "completed", "0.", "1970-01-01T05:30:00.000"),
        case("NoClock", "completed", "0.", "1970-01-01T00:03:07.512"),
        case("SuiteFailed", "skipped", "0", "1970-01-01T00:00:00.000"),
        case("SuiteSkipped", "skipped", "0.", "1970-01-01T00:00:00.000"),
        case("West", "completed", "0", "1969-12-31T19:00:00"),
        r#"<testcase name="other_tool" timestamp="1970-01-01T00:00:00"/>"#.into(),
    ];
    assert_snapshot!(judged("", "G", &cases.concat()), @r"
    r G.East not_run GoogleTest never started it: a global Environment skipped or failed
    r G.NoClock passed
    r G.SuiteFailed not_run GoogleTest never started it: SetUpTestSuite failed
    r G.SuiteSkipped skipped disabled
    r G.West not_run GoogleTest never started it: a global Environment skipped or failed
    r other_tool passed
    Incomplete []
    ");
}

#[test]
fn a_bad_file_is_named_and_what_was_readable_is_kept() {
    let files = [
        ("a.xml", r#"<testsuite><testcase name="kept"/><testcase name="cu"#),
        ("b.xml", ""),
        ("c.xml", "hello"),
        ("d.xml", "<html/>"),
        ("e.xml", "<testsuites/>"),
        ("f.xml", r#"<testsuite failures="1"><testcase name="kept"/></testsuite>"#),
        ("f2.xml", r#"<testsuite><testcase name="kept"><Failure/></testcase></testsuite>"#),
        ("g.xml", r#"<testsuite><testcase name="kept"/></testsuite>"#),
        ("h.xml", r#"<testsuite><testcase name="&nbsp;"/></testsuite>"#),
        ("coverage.xml", "<coverage/>"),
    ];
    let matrix = merged("", &files);
    assert_eq!(
        (matrix.status(), &*cells(&matrix)),
        (Status::Incomplete, "a kept passed\nf kept passed\nf2 kept passed\ng kept passed")
    );
    assert_snapshot!(problems(&matrix).join("\n"), @r"
    a: a.xml: it is cut off
    b: b.xml: the file is empty
    c: c.xml: it is not XML
    d: d.xml: it is not JUnit: its root element is <html>
    e: e.xml: it holds no test case
    f: f.xml: it tells of failures that no test case shows
    f2: f2.xml: it tells of failures that no test case shows
    h: h.xml: it is not well-formed XML near byte 36: at 1..5: unrecognized entity `nbsp`
    ");
}

#[test]
fn no_prefix_of_a_file_is_green() {
    let xml = r#"<?xml version="1.0"?><testsuites><testsuite><testcase name="a"/><testcase name="b"><!-- c --></testcase></testsuite></testsuites>"#;
    let status = |end: usize| merged("", &[("r.xml", &xml[..end])]).status();
    assert_eq!(status(xml.len()), Status::Passed);
    assert_eq!((0..xml.len()).find(|&end| status(end) != Status::Incomplete), None);
}

#[test]
fn encodings_read_alike() {
    let xml = |encoding: &str| {
        format!(
            "<?xml version=\"1.0\" encoding=\"{encoding}\"?>\r\n<testsuite><testcase name=\"é\"/></testsuite>"
        )
    };
    let utf16 = |text: String| {
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
    };
    let latin1 = xml("ISO-8859-1").chars().map(|c| c as u8).collect();
    for bytes in [
        format!("\u{feff}{}", xml("utf-8")).into_bytes(),
        format!("\u{feff}{}", xml("ISO-8859-1")).into_bytes(),
        xml("utf-16").into_bytes(),
        utf16(xml("utf-16")),
        utf16(xml("utf-8")),
        latin1,
    ] {
        let matrix = merged("", &[("r.xml", bytes)]);
        assert_eq!((&*cells(&matrix), problems(&matrix)), ("r é passed", vec![]));
    }
}

#[test]
fn rules_apply_and_tokens_are_redacted() {
    let rules = "rules: [{tests: tests/test_a.py::test_known, xfail: true}, {tests: '*::test_fixed', xfail: true}, {tests: '*::test_off', skip: true}]";
    let case = |name: &str, body: &str| {
        format!(r#"<testcase classname="tests.test_a" name="{name}">{body}</testcase>"#)
    };
    let leak = format!(r#"<failure message="ghp_{}"/>"#, "a".repeat(36));
    let cases = [
        case("test_known", ""),
        case("test_known", "<failure/>"),
        case("test_fixed", ""),
        case("test_off", "<failure/>"),
        case("test_leak", &leak),
    ];
    assert_snapshot!(cells(&merged(rules, &[("r.xml", format!("<testsuite name='pytest'>{}</testsuite>", cases.concat()))])), @r"
    r tests.test_a::test_fixed xpassed expected to fail
    r tests.test_a::test_known xfailed expected to fail
    r tests.test_a::test_leak failed ***
    r tests.test_a::test_off skipped skipped by a rule
    ");
}

#[test]
fn what_is_written_reads_back_with_the_same_verdicts() {
    let xml = r#"<testsuite><testcase classname="a" name="p[&#10;&lt;]"/><testcase name="f"><failure message="x"/></testcase>
<testcase name="c"><failure type="test abort"/></testcase><testcase name="x"><skipped type="pytest.xfail"/></testcase>
<testcase name="y"><failure message="[XPASS(strict)]"/></testcase><testcase name="z"><flakyFailure/></testcase>
<testcase name="d"><skipped type="deselected"/></testcase><testcase name="n"><skipped message="User interrupt"/></testcase>
<testcase name="o"><error type="poisoned"/></testcase></testsuite>"#;
    let first = merged("", &[("r.xml", xml)]);
    for verdict in ["d deselected", "n not_run", "o poisoned"] {
        assert!(cells(&first).contains(verdict), "{verdict}");
    }
    let mut written = Vec::new();
    gpumatrix_matrix::junit::write(&first, &mut written).unwrap();
    let verdicts = |matrix: &gpumatrix_matrix::matrix::Matrix| {
        matrix
            .entries()
            .map(|entry| (entry.test.to_owned(), entry.result.verdict()))
            .collect::<Vec<_>>()
    };
    assert_eq!(verdicts(&merged("", &[("r.xml", written)])), verdicts(&first));
}
