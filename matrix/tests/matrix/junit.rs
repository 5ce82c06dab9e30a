use gpumatrix_matrix::verdict::Status;
use insta::assert_snapshot;

use crate::support::{cells, merged, problems};

fn read(xml: &str) -> String {
    cells(&merged("", &[("r.xml", xml)]))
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
<testcase classname="j" name="retried"><failure/></testcase><testcase classname="j" name="retried"/>
<testcase classname="j" name="two_suites"><failure>first</failure></testcase>
</testsuite><testsuite><testcase classname="j" name="two_suites"/></testsuite></testsuites>"#;
    assert_snapshot!(read(xml), @r"
    r G.B failed Expected 1
    r G.DISABLED_A skipped disabled
    r c_missing failed Unable to find executable
    r c_out failed Failed: no device
    r c_segv crashed SEGFAULT
    r j::retried flaky failed without a message
    r j::two_suites failed first
    r n::flaky flaky once
    r n::slow timed_out test timeout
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
    assert_snapshot!(cells(&merged(rules, &[("r.xml", format!("<testsuite>{}</testsuite>", cases.concat()))])), @r"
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
<testcase name="y"><failure message="[XPASS(strict)]"/></testcase><testcase name="z"><flakyFailure/></testcase></testsuite>"#;
    let first = merged("", &[("r.xml", xml)]);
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
