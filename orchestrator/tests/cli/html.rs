use serde_json::json;

use crate::fixtures::fleet::{failed, fleet, passed, skipped};
use crate::fixtures::services::tool;
use crate::support::{Project, REPOSITORY};

#[test]
#[ignore = "needs Chromium"]
fn the_page_can_be_searched_filtered_and_read_by_keyboard() {
    let mut project = Project::new();
    project.report_all(&fleet(8), &json!({}), |machine| {
        let pool = if machine.has("gpu.driver_model", "mcdm") {
            failed("<img src=x> out of memory")
        } else {
            passed()
        };
        vec![("test_add", passed()), ("test_pool", pool), ("test_never", skipped("needs 8 GPUs"))]
    });
    project.write("page.html", project.gpumatrix("merge reports --format html").exits(1).stdout);
    project.env("NODE_PATH", tool("node/node_modules"));
    let seen = project
        .tool("node", &format!("{REPOSITORY}/orchestrator/tests/cli/fixtures/browse.js page.html"))
        .json();
    assert_eq!(seen["errors"], json!([]));
    assert_eq!(
        seen["counts"],
        json!([
            "1 to 3 of 3 tests, on 8 rows",
            "1 to 1 of 1 tests, on 8 rows",
            "1 to 1 of 1 tests, on 2 rows",
            "0 tests, on 2 rows"
        ])
    );
    crate::fixtures::assert_has(
        seen["details"].as_str().unwrap(),
        &["test_pool", "mcdm", "<img src=x> out of memory"],
    );
    crate::fixtures::assert_has(seen["findings"].as_str().unwrap(), &["needs 8 GPUs"]);
}
