use proptest::prelude::*;
use serde_json::json;

use crate::fixtures::assert_has;
use crate::fixtures::fleet::{HEAD, failed, fleet, passed, skipped};
use crate::support::Project;

fn comment(size: usize, is_red: bool) -> String {
    let (project, fleet) = (Project::new(), fleet(size));
    project.configure(&fleet, "rules: [{tests: '*::test_grow', xfail: 'os == \"windows\"', issue: 'https://example.invalid/issues/9'}]");
    let reporting = &fleet[usize::from(is_red && size > 1)..];
    project.report_all(reporting, &json!({"commit": HEAD}), |machine| {
        let is_broken = is_red && (size == 1 || machine.has("gpu.driver_model", "mcdm"));
        let is_fixed = machine.has("os", "linux") || is_red && machine.has("gpu.name", "A100");
        vec![
            ("test_add", passed()),
            (
                "test_pool",
                if is_broken { failed("CUDAError: CUDA_ERROR_OUT_OF_MEMORY") } else { passed() },
            ),
            ("test_grow", if is_fixed { passed() } else { failed("CUDA_ERROR_UNKNOWN") }),
            (
                "test_tma",
                if machine.has("gpu.tma", true) { passed() } else { skipped("needs TMA") },
            ),
        ]
    });
    project.gpumatrix("merge reports --format markdown").exits(is_red.into()).stdout
}

#[test]
fn the_comment_leads_with_what_needs_action() {
    insta::assert_snapshot!(comment(6, true));
}

#[test]
fn sixty_four_rows_fit_on_a_screen() {
    let unfolded = |text: &str| {
        let parts = text
            .split("<details>")
            .map(|part| part.split_once("</details>").map_or(part, |(_, after)| after));
        parts.flat_map(str::lines).filter(|line| !line.is_empty()).count()
    };
    let red = comment(64, true);
    assert_has(
        &red,
        &[
            "on all 16 MCDM rows and no other",
            "Xfails that now pass",
            "gpumatrix.yml:2",
            "Reproduce",
        ],
    );
    assert!(unfolded(&red) <= 12, "{red}");
    assert_eq!(unfolded(&comment(64, false)), unfolded(&comment(1, false)));
    assert_has(&comment(1, true), &["CUDA_ERROR_OUT_OF_MEMORY"]);
}

#[test]
fn any_number_of_failures_fits_in_a_comment() {
    let (project, fleet) = (Project::new(), fleet(64));
    let word = |number: u32| {
        number.to_string().bytes().map(|digit| char::from(digit + 49)).collect::<String>()
    };
    let names: Vec<_> =
        (0..60).map(|number| format!("test_{}", word(number).repeat(100))).collect();
    project.report_all(&fleet, &json!({}), |_| {
        names.iter().map(|name| (name.as_str(), failed(&format!("€ {name} ").repeat(9)))).collect()
    });
    let text = project.gpumatrix("merge reports --format markdown").exits(1).stdout;
    assert!(text.len() < 65_536, "{}", text.len());
    assert_has(&text, &["more causes"]);
}

#[test]
fn a_template_can_be_replaced() {
    let project = Project::new();
    project.matrix_of(HEAD, &[("test_a", passed())]);
    project
        .write("gpumatrix.yml", "templates: mine")
        .write("mine/rows.hbs", "Our own table at {{commit}}\n");
    project
        .gpumatrix("show matrix.gmx --format markdown")
        .exits(0)
        .prints("Our own table at `1111111");
    project
        .write("mine/rows.hbs", "{{#if")
        .gpumatrix("show matrix.gmx --format markdown")
        .exits(2)
        .says("rows");
}

/// Text that every format has some reason to misread, with a mark to find it by.
fn awkward() -> impl Strategy<Value = String> {
    const PARTS: &[&str] = &[
        "`",
        "```",
        "~~~",
        "|",
        "\\",
        "\n",
        "\r",
        "\n\n",
        " ",
        "<b>",
        "</details>",
        "</script>",
        "<!--",
        "]]>",
        "@zqz",
        "#1",
        "&amp;",
        "[zqz](http://a.invalid)",
        "www.zqz.invalid",
        "\n::error::zqz",
        "##[error]zqz",
        "\u{1b}[31m",
        "\0",
        "\u{202e}",
        "{{title}}",
    ];
    prop::collection::vec(prop::sample::select(PARTS), 1..9)
        .prop_map(|parts| format!("{}zqz", parts.concat()))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: prop::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..<_>::default() })]

    #[test]
    #[ignore = "needs cmark-gfm"]
    fn any_text_stays_text(name in awkward(), message in awkward(), reason in awkward(), gpu in awkward()) {
        let (project, mut fleet) = (Project::new(), fleet(2));
        project.report_all(&fleet, &json!({"time": 1}), |_| vec![("test_a", passed())]);
        project.gpumatrix("merge reports -o base.gmx").exits(0);
        fleet[0].facts["gpu.name"] = json!(gpu);
        project.report_all(&fleet, &json!({"commit": reason, "time": 2}), |machine| {
            vec![(&name, if machine.has("arch", "x86_64") { failed(&message) } else { skipped(&reason) }), ("test_a", skipped(&reason))]
        });
        project.gpumatrix("merge reports --baseline base.gmx -o matrix.gmx").exits(1);

        project.write("comment.md", project.gpumatrix("publish matrix.gmx --issue --dry-run").exits(1).stdout);
        let html = project.tool("cmark-gfm", "--unsafe -e table -e strikethrough -e autolink -e tagfilter comment.md").stdout;
        let outside_code: String = html.split("<code").map(|part| part.split_once("</code>").map_or(part, |(_, after)| after)).collect();
        prop_assert!(html.contains("zqz") && !outside_code.contains("zqz") && !outside_code.contains("<b>"), "{html}");
        prop_assert_eq!(html.matches("<details>").count(), html.matches("</details>").count());

        for line in ["show matrix.gmx", "show matrix.gmx --format json", "show matrix.gmx --format jsonl", "explain zqz matrix.gmx", "audit matrix.gmx"] {
            let log = project.gpumatrix(line).stdout;
            prop_assert!(log.contains("zqz") || line.starts_with("audit") && !log.is_empty(), "{line}: {log}");
            let is_command = |line: &str| line.trim_start().starts_with("::") || line.contains("##[");
            prop_assert!(!log.split(['\n', '\r']).any(is_command) && !log.contains(['\u{1b}', '\0']), "{line}: {log}");
        }
        let page = project.gpumatrix("show matrix.gmx --format html").stdout;
        prop_assert!(page.matches("</script>").count() == 2 && !page.contains("<b>") && !page.contains("<!--"));
        project.write("again.xml", project.gpumatrix("show matrix.gmx --format junit").stdout);
        project.tool("python3", "-c 'import xml.dom.minidom as dom; dom.parse(\"again.xml\")'");
    }
}
