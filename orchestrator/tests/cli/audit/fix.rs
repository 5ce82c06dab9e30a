//! What `--fix` writes, and what it says.

use crate::fixtures::fleet::{fleet, passed};
use crate::support::Project;

/// Three nights on which `test_a` passed.
fn with_stale_xfail() -> Project {
    let project = Project::ruled(&fleet(1), "");
    project.nights(1..4, &fleet(1), |_| vec![("test_a", passed()), ("test_b", passed())]);
    project
}

#[test]
fn a_config_keeps_its_encoding_and_its_other_sections() {
    let project = with_stale_xfail();
    let config =
        |rules| format!("{{\"x-é\": \"😀\", \"rules\": [{rules}], \"history\": \"history\"}}\r\n");
    let encodings: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.into(),
        |text| format!("\u{feff}{text}").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for encode in encodings {
        project.write("gpumatrix.yml", encode(&config(r#"{"tests": "*::test_a", "xfail": true}"#)));
        project.gpumatrix("audit --fix").exits(0).says("removed `xfail: true` of *::test_a");
        assert_eq!(std::fs::read(project.path("gpumatrix.yml")).unwrap(), encode(&config("")));
    }
}

#[test]
fn an_edit_that_cannot_be_made_exactly_is_printed() {
    let project = with_stale_xfail();
    let kept = "history: history
rules:
- {tests: '*::test_a', xfail: true, reason: &why known}
- {tests: '*::test_a', timeout: 5, reason: *why}
";
    project.write("gpumatrix.yml", format!("{kept}- {{tests: '*::test_b', xfail: true}}\n"));
    project
        .gpumatrix("audit --fix")
        .exits(0)
        .says("gpumatrix.yml:3: remove `xfail: true` of *::test_a by hand")
        .says("gpumatrix.yml:5: removed `xfail: true` of *::test_b");
    assert_eq!(project.read("gpumatrix.yml"), kept);
}
