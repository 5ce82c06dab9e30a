//! The manual's commands, configs and workflows work as they are printed.

use gpumatrix_matrix::facts::catalog::CATALOG;

use crate::support::{Finished, Project, REPOSITORY};

fn page(name: &str) -> String {
    std::fs::read_to_string(format!("{REPOSITORY}/{name}")).unwrap()
}

/// The fenced blocks of one language in every page.
fn blocks(language: &str) -> Vec<String> {
    let docs = std::fs::read_dir(format!("{REPOSITORY}/docs"))
        .unwrap()
        .map(|file| format!("docs/{}", file.unwrap().file_name().display()));
    let mut pages: Vec<_> = docs
        .filter(|name| name.strip_suffix(".md").is_some())
        .chain(["README.md".into()])
        .collect();
    pages.sort();
    let of_page = |text: String| {
        text.split("```")
            .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n').map(str::to_owned))
            .collect::<Vec<_>>()
    };
    pages.iter().map(|name| page(name)).flat_map(of_page).collect()
}

/// The workflows that `workflows.rs`, `starters.rs` and `shared_plan.rs` run under act.
const RUN_UNDER_ACT: [&str; 4] = [
    "examples/adopted/.github/workflows/ci.yml",
    "examples/variants/budgeted.yml",
    "examples/variants/filtered.yml",
    "examples/variants/nightly.yml",
];

/// Whether a block of YAML is a workflow or a part of one, and not a config.
fn is_of_workflow(block: &str) -> bool {
    let mut lines = block.lines().map(|line| line.trim_start_matches([' ', '-']));
    lines.any(|line| ["uses:", "run:", "steps:"].iter().any(|key| line.starts_with(key)))
}

#[test]
fn every_config_passes_check() {
    let configs: Vec<_> =
        blocks("yaml").into_iter().filter(|block| !is_of_workflow(block)).collect();
    assert!(configs.len() > 5);
    for config in configs {
        let project = Project::new();
        project
            .write("gpumatrix.yml", config)
            .write(".github/workflows/ci.yml", page(RUN_UNDER_ACT[0]))
            .write("ci/templates/grid.hbs", "")
            .gpumatrix("check")
            .exits(0);
    }
}

#[test]
fn every_workflow_is_from_an_example_that_act_runs() {
    let examples = RUN_UNDER_ACT.map(page);
    let shown: Vec<_> = blocks("yaml").into_iter().filter(|block| is_of_workflow(block)).collect();
    assert!(shown.contains(&examples[0]));
    assert!(blocks("yaml").contains(&page("examples/adopted/gpumatrix.yml")));
    for block in shown {
        let is_there = |indent| {
            let indent = " ".repeat(indent);
            let lines = block
                .lines()
                .map(|line| format!("\n{indent}{line}").trim_end_matches(' ').to_owned());
            let excerpt = lines.collect::<String>() + "\n";
            examples.iter().any(|example| format!("\n{example}").contains(&excerpt))
        };
        assert!((0..12).any(is_there), "this is in none of {RUN_UNDER_ACT:?}:\n{block}");
    }
    let variants = std::fs::read_dir(format!("{REPOSITORY}/examples/variants")).unwrap();
    assert_eq!(variants.count() + 1, RUN_UNDER_ACT.len());
}

#[test]
fn every_command_runs() {
    let mut project = Project::new();
    project.pose_as(&crate::support::machines::H100);
    project.write("gpumatrix.yml", "rows: [{id: h100, launch: local, tiers: [pull-request, nightly]}]\nsuites: {core: {command: python -m pytest tests}}");
    project
        .write("tests/test_it.py", "def test_grow_mapping(): pass")
        .write("kernel.ptx", ".version 8.0\n.target sm_90\n");
    for line in [
        "plan -o plan.json",
        "run --row h100",
        "run --row h100 -o artifacts",
        "merge artifacts -o main.gmx --history gpumatrix-history",
        "merge artifacts -o matrix.gmx",
    ] {
        project.gpumatrix(line).exits(0);
    }
    let scripts = blocks("sh");
    // ctest is the reader's own program.
    let commands: Vec<_> = scripts
        .iter()
        .flat_map(|script| script.lines().map(str::trim))
        .filter(|line| line.starts_with("gpumatrix ") && !line.contains("ctest"))
        .collect();
    assert!(commands.len() > 20);
    for command in commands {
        let finished = Finished::from(project.program("sh", "-c").arg(command).output().unwrap());
        assert_eq!(finished.code, 0, "{command}\n{}{}", finished.stdout, finished.stderr);
    }
}

#[test]
fn every_fact_is_in_the_manual() {
    let facts = page("docs/facts.md");
    let missing: Vec<_> = CATALOG
        .iter()
        .map(|spec| spec.family().unwrap_or(spec.name).trim_end_matches(['.', '(']))
        .filter(|name| {
            !["`", ".", "("].iter().any(|end| facts.contains(&format!("| `{name}{end}")))
        })
        .collect();
    assert!(missing.is_empty(), "{missing:?}");
}
