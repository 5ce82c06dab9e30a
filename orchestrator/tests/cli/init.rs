//! What `init` finds in a repository, writes and advises. `starters.rs` runs the results.

use crate::fixtures::assert_has;
use crate::support::{Finished, Project, REPOSITORY};

const RELEASE: &str = "https://github.com/acme/gpumatrix/releases/download/v1.2.3";
const CI: &str = ".github/workflows/ci.yml";

const PLAIN: &str = "name: Tests [GPU]
on:
  pull_request:
  push: {branches: [main]}
jobs:
  lint:
    runs-on: ubuntu-latest
    steps: [{run: ruff check}]
  test:
    strategy:
      fail-fast: false
      matrix: {gpu: [t4, h100], python: [3.9, 3.10]}
    runs-on: [self-hosted, linux]
    steps:
      - uses: actions/checkout@v7
      - run: pip install pytest
      - run: python -m pytest tests
";

const NVIDIA_ROWS: &str = "
linux:
  pull-request:
    - {ARCH: amd64, PY_VER: '3.14', GPU: l4, GPU_COUNT: '1', DRIVER: earliest}
    - {ARCH: amd64, PY_VER: '3.15', GPU: l4, GPU_COUNT: '1', DRIVER: '610.43.02'}
  nightly:
    - {ARCH: arm64, PY_VER: '3.14', GPU: a100, GPU_COUNT: '2', DRIVER: latest}
";

fn with_workflow(workflow: &str) -> Project {
    let project = Project::new();
    project.write(CI, workflow);
    project
}

fn init(project: &Project) -> String {
    project.gpumatrix(&format!("init --release {RELEASE}")).exits(0).stdout
}

#[track_caller]
fn assert_lacks(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(!text.contains(part), "{part:?} in:\n{text}");
    }
}

fn workflows(project: &Project) -> String {
    project.tool("ls", ".github/workflows").stdout.replace('\n', " ")
}

#[test]
fn a_project_with_a_test_workflow_gets_a_config_and_steps() {
    let project = with_workflow(PLAIN);
    let said = init(&project);
    assert_has(
        &said,
        &[
            "`test` (ci.yml:15), add:\n     - uses: acme/gpumatrix@v1.2.3\n",
            "ci.yml:17: exec gpumatrix run -- python -m pytest ...",
            "gpumatrix-gate:\n       needs: [test]\n       if: always()",
            "gpumatrix init --forks",
        ],
    );
    assert_lacks(&said, &["ci.yml:16", "lint", "fail-fast", "baseline"]);
    assert_eq!(project.read("gpumatrix.yml"), format!("release: {RELEASE}\nrows: {CI}#test\n"));
    assert_eq!((workflows(&project), project.read(CI)), ("ci.yml ".into(), PLAIN.into()));
    assert!(!project.path(".github/actions").exists());
    project.gpumatrix("plan").exits(0).prints("4 rows");

    project.gpumatrix("init --forks").exits(0);
    assert_has(
        &project.read(".github/workflows/gpumatrix-forks.yml"),
        &[r#"workflows: ["Tests \\[GPU\\]"]"#, "uses: acme/gpumatrix@v1.2.3", "args: publish\n"],
    );
    project.gpumatrix("init --workflows").exits(0).prints("give every row a `runs_on`");
    assert!(workflows(&project).contains(" gpumatrix.yml"));
}

#[test]
fn reusable_workflows_scripts_and_a_matrix_file_are_followed() {
    let project = with_workflow("
on:
  push: {branches: [main, 'pull-request/[0-9]+']}
concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true
jobs:
  docs: {runs-on: ubuntu-latest, steps: [{run: pytest docs}]}
  amd: {if: vars.GPUS, uses: ./.github/workflows/gpu.yml, with: {tier: pull-request}}
  arm: {if: vars.GPUS, uses: ./.github/workflows/gpu.yml, with: {tier: pull-request}}
  verdict: {if: '${{ always() }}', needs: [docs, amd], runs-on: ubuntu-latest, steps: [{run: ./judge}]}
");
    project.write(
        ".github/workflows/night.yml",
        "
on: {schedule: [{cron: 1 2 * * *}]}
jobs: {all: {uses: ./.github/workflows/gpu.yml, with: {tier: nightly, mode: interop}}}
",
    );
    project.write(
        ".github/workflows/gpu.yml",
        "on:
  workflow_call: {inputs: {tier: {type: string}, mode: {type: string, default: plain}}}
jobs:
  rows:
    runs-on: ubuntu-latest
    steps: [{run: 'yq .linux versions.yml ci/machines.yml'}]
  gpu:
    needs: rows
    strategy: {matrix: '${{ fromJSON(needs.rows.outputs.all) }}'}
    runs-on: linux-gpu-${{ matrix.GPU }}
    container: debian:13
    continue-on-error: ${{ startsWith(matrix.PY_VER, '3.15') }}
    steps:
      - uses: actions/checkout@v7
      - run: check-all
      - if: inputs.mode == 'interop'
        run: |
          echo pytest is next
          pytest interop
",
    );
    project.write("ci/machines.yml", NVIDIA_ROWS).write("versions.yml", "cuda: 13");
    project.write("ci/bin/check-all", "pip install \\\n  pytest\n# pytest\npushd ./core\n$WRAP pytest -v\npopd\nbash \"$ROOT/ci/more.sh\"\n");
    project.write("ci/more.sh", "cd extras && A=1 timeout 5m python3 -m pytest\ncheck-all\n");
    let said =
        init(&project).replace(project.path("").to_str().unwrap().trim_end_matches('/'), "ROOT");
    insta::assert_snapshot!(said);
    let plan = project.gpumatrix("plan --tier pull-request").exits(0).prints("2 rows").stdout;
    let without_vote: Vec<_> = plan.lines().filter(|line| line.contains("no vote")).collect();
    assert!(matches!(without_vote[..], [row] if row.contains("py3.15")), "{plan}");
}

#[test]
fn a_computed_matrix_is_handed_to_the_gate() {
    let computing = "
  rows: {runs-on: ubuntu-latest, steps: [{run: ./compute}]}
  test:
    strategy: {matrix: {include: '${{ fromJson(needs.rows.outputs.kept) }}'}}
    runs-on: gpu
    steps: [{uses: actions/checkout@v7}, {run: pytest}]";
    let project = with_workflow(&format!("on: pull_request\njobs:{computing}"));
    assert_has(&init(&project), &["needs: [test, rows]", "rows: ${{ needs.rows.outputs.kept }}"]);
    assert_eq!(project.read("gpumatrix.yml"), format!("release: {RELEASE}\n"));

    project.write(".github/workflows/shared.yml", format!("on: workflow_call\njobs:{computing}"));
    project.write(CI, "on: pull_request\njobs: {gpu: {uses: ./.github/workflows/shared.yml}}");
    assert_has(
        &init(&project),
        &["${{ jobs.rows.outputs.kept }}", "rows: ${{ needs.gpu.outputs.matrix }}"],
    );
    project.gpumatrix("init --forks").exits(0).prints("never a success");

    std::fs::remove_file(project.path(CI)).unwrap();
    assert_has(
        &init(&project),
        &["${{ jobs.rows.outputs.kept }}", "No workflow here calls this one"],
    );

    project.write("ci/test.sh", "pytest").write(CI, "
on: pull_request
jobs:
  changes: {runs-on: ubuntu-latest, steps: [{run: ./changes}]}
  wheel: {if: needs.changes.outputs.python, uses: org/shared/.github/workflows/test.yml@v1, with: {script: ci/test.sh}}
  again: {if: needs.changes.outputs.python, uses: org/shared/.github/workflows/test.yml@v1, with: {script: ci/test.sh}}");
    assert_has(
        &init(&project),
        &[
            "1. After the checkout in the test job of org/shared/.github/workflows/test.yml@v1, add",
            "2. So that the gate knows",
            "needs: [wheel, again]",
            "ci/test.sh:1: gpumatrix run -- pytest",
            "rows: ${{ needs.wheel.outputs.matrix }}",
            "(and changes to the job's `needs`)",
            "if: contains(needs.*.result, 'failure') || contains(needs.*.result, 'cancelled') || (needs.changes.outputs.python)",
        ],
    );
}

/// The lines to paste below the step that has `words`.
fn pasted(said: &str, words: &str) -> String {
    let below = said.lines().skip_while(|line| !line.contains(words)).skip(1);
    below.map_while(|line| line.strip_prefix("     ")).flat_map(|line| [line, "\n"]).collect()
}

/// [`PLAIN`], with the script `ci/test` for two folders, and this `if` on the step for the second.
fn with_occasional_step(condition: &str) -> Project {
    let steps = format!("ci/test core\n      - {{if: \"{condition}\", run: ci/test extras}}");
    let project = with_workflow(&PLAIN.replace("python -m pytest tests", &steps));
    project.write("ci/test", "cd lib_core\npytest\ncd ../lib_extras\npytest\n");
    project
}

#[test]
fn a_step_that_does_not_always_run_gets_a_when_that_holds_wherever_it_runs() {
    for (condition, runs_with, is_skipped_with) in [
        ("matrix.gpu == 't4' && env.SKIP == '0'", [None, Some("0")], "1"),
        ("env.SKIP != 'yes'", [None, Some("no")], "yes"),
        ("env.SKIP == 'never'", [Some("never"), Some("NEVER")], "1"),
    ] {
        let project = with_occasional_step(condition);
        let said = init(&project);
        assert_has(&said, &[&format!("at ci.yml:18 only if `{condition}`"), "  lib_core: {}\n"]);
        assert_lacks(&said, &["NAME", "VARIABLE"]);
        let suites = pasted(&said, "list the suites");
        project.write("gpumatrix.yml", project.read("gpumatrix.yml") + &suites);
        assert_lacks(&init(&project), &["only if"]);

        let is_run_on = |row: &str, value: Option<&str>| {
            let mut run = project.command(&format!(
                "run --allow-no-gpu --row {row}-python3.9 --suite lib_extras -- echo started"
            ));
            let output = run.envs(value.map(|value| ("SKIP", value))).output().unwrap();
            Finished::from(output).stdout.contains("started")
        };
        let is_run = |value| is_run_on("t4", value);
        assert_eq!(is_run_on("h100", runs_with[0]), !condition.contains("t4"), "{suites}");
        assert_eq!(runs_with.map(is_run), [true; 2], "{suites}");
        assert!(!is_run(Some(is_skipped_with)), "{suites}");
    }
}

#[test]
fn what_init_cannot_work_out_of_a_steps_if_is_left_to_fill_in() {
    let said = |condition| init(&with_occasional_step(condition));
    assert_lacks(&said("matrix.gpu == 't4' && !cancelled()"), &["only if", "suites:"]);
    for condition in ["steps.changes.outputs.extras", "env.A == '1' || matrix.gpu == 't4'"] {
        assert_has(&said(condition), &[r#"lib_extras: { when: env("VARIABLE") }"#]);
    }

    // A step that always runs the whole script would lose the suite to its `when`.
    let project = with_occasional_step("env.A == '1'");
    project.write(CI, project.read(CI).replace("ci/test core", "ci/test"));
    assert_has(&init(&project), &["NAME: { when: ", "lib_extras: {}"]);

    let slow = "      - {if: env.SLOW == '1', run: pytest -m slow}\n";
    let said = init(&with_workflow(&format!("{PLAIN}{slow}")));
    assert_has(&said, &["`--suite NAME`", r#"NAME: { when: env("SLOW") == "1" }"#, "default: {}"]);
    let named = slow.replace("pytest", "gpumatrix run --suite slow -- pytest");
    assert_has(&init(&with_workflow(&format!("{PLAIN}{named}"))), &["slow: { when: env("]);

    let said = init(&with_workflow(&PLAIN.replace("      - run: python -m pytest tests\n", slow)));
    assert_has(&said, &["A row on which no step runs tests has no report"]);
    assert_lacks(&said, &["suites:"]);
}

#[test]
fn a_nightly_gate_asks_only_for_the_rows_that_take_the_wrapped_steps() {
    let project = with_workflow("on: pull_request\njobs: {a: {uses: ./.github/workflows/gpu.yml}}");
    project.write(
        "ci/matrix.yml",
        "{pull-request: [{GPU: l4}], nightly: [{GPU: t4, MODE: usual}, {GPU: t4, MODE: torch}]}",
    );
    project.write(
        ".github/workflows/gpu.yml",
        "
on: {workflow_call: {inputs: {mode: {default: plain}}}}
jobs:
  rows: {steps: [{run: yq ci/matrix.yml}]}
  gpu:
    strategy: {matrix: '${{ fromJSON(needs.rows.outputs.all) }}'}
    runs-on: gpu
    steps: [{if: inputs.mode == 'plain', run: pytest}, {if: inputs.mode == 'torch', run: ./other}]",
    );
    let with_callers = |usual: &str, torch: &str| {
        let jobs = [("usual", usual), ("torch", torch)].map(|(id, inputs)| {
            format!("{id}: {{uses: ./.github/workflows/gpu.yml, with: {{{inputs}}}}}")
        });
        let night = format!("on: schedule\njobs: {{{}}}", jobs.join(", "));
        init(project.write(".github/workflows/night.yml", night))
    };
    assert_has(&with_callers("", ""), &["needs: [usual, torch]", "gate --tier nightly --issue"]);
    assert_has(&with_callers("", "mode: torch"), &["--where 'CONDITION'"]);

    let said = with_callers(r#"keep: 'map(select(.MODE == "usual"))'"#, "mode: torch");
    let selection = r#"--tier nightly --where 'row.MODE == "usual"'"#;
    let job = pasted(&said, "for a check of the tier");
    assert_has(&job, &["needs: [usual]", &format!("args: gate {selection} --name")]);
    assert_lacks(&job, &["issue"]);
    project.gpumatrix(&format!("plan {selection}")).exits(0).prints("1 row,");

    assert_lacks(&said, &["trusted_dispatch"]);
    let night = ".github/workflows/night.yml";
    let said =
        init(project.write(night, project.read(night).replace("schedule", "workflow_dispatch")));
    assert_has(&said, &["trusted_dispatch: [night.yml]", "gate --tier nightly"]);
}

#[test]
fn a_job_that_is_named_optional_is_not_in_the_gate() {
    let project = with_workflow(
        "
on: pull_request
jobs:
  torch-optional: {uses: org/shared/.github/workflows/test.yml@v1, with: {script: ci/test.sh}}
  wheel: {uses: org/shared/.github/workflows/test.yml@v1, with: {script: ci/test.sh}}",
    );
    assert_has(
        &init(project.write("ci/test.sh", "pytest")),
        &["needs: [wheel]", "The gate leaves out torch-optional, but the same workflow and script"],
    );
}

#[test]
fn tox_and_runners_without_a_gpu_are_told_what_they_need() {
    assert_lacks(&init(&with_workflow(PLAIN)), &["tox", "--allow-no-gpu"]);
    let hosted = PLAIN.replace("[self-hosted, linux]", "ubuntu-latest");
    assert_has(
        &init(&with_workflow(&hosted.replace("python -m pytest tests", "tox -e py"))),
        &["gpumatrix run -- tox ...", "pass_env = GPUMATRIX_*, ", "needs `--allow-no-gpu`"],
    );
}

#[test]
fn several_test_jobs_are_rows_together() {
    let project = with_workflow(
        "
on: [push, pull_request]
jobs:
  linux:
    strategy: {matrix: {gpu: [t4, l4]}}
    runs-on: gpu
    steps: [{uses: actions/checkout@v7, with: {path: src}}, {run: ctest -j 4}, {run: docker run image python -m pytest}]
  windows:
    strategy: {matrix: {mode: [tcc, wddm]}}
    runs-on: [self-hosted, windows]
    continue-on-error: true
    steps: [{uses: actions/checkout@v7}, {run: '.venv\\Scripts\\pytest.exe'}]
  jetson: {runs-on: self-hosted, steps: [{uses: ./ci/test}]}
",
    );
    project.write("ci/test/action.yml", "runs:\n  steps:\n    - run: uv run pytest\n");
    assert_has(
        &init(&project),
        &[
            "gpumatrix run --junit FILE -- ctest ...",
            "ci.yml:12: gpumatrix run -- .venv\\Scripts\\pytest.exe ...",
            "ci/test/action.yml:3: gpumatrix run -- uv run pytest ...",
            "At the start of `jetson`",
            "ci.yml:7 starts a container",
            "docker run image gpumatrix run -- python -m pytest",
            "with: { row: jetson }",
            "with: { config: src/gpumatrix.yml }",
            "needs: [linux, windows, jetson]",
            "`continue-on-error: true`",
            "`linux` in ci.yml lacks `fail-fast: false`",
        ],
    );
    project.gpumatrix("plan").exits(0).prints("5 rows");
    assert_lacks(&init(&project), &["same keys"]);
    project.write(CI, project.read(CI).replace("mode: [tcc, wddm]", "gpu: [t4]"));
    assert_has(&init(&project), &["rows with the same keys"]);
}

#[test]
fn a_workflow_that_the_default_branch_does_not_start_has_no_baseline() {
    for (on, runs) in [
        ("push", true),
        ("{push: {branches: ['**']}}", true),
        ("{push: {branches: ['m[a-z]+n']}}", true),
        ("{push: {branches-ignore: [docs]}}", true),
        ("{push: {branches: ['*', '!main']}}", false),
        ("{push: {branches: [main.x, mai]}}", false),
        ("{push: {branches-ignore: ['ma*']}}", false),
        ("{push: {tags: ['*']}}", false),
        ("pull_request", false),
    ] {
        let said =
            init(&with_workflow(&format!("on: {on}\njobs: {{t: {{steps: [{{run: pytest}}]}}}}")));
        assert_eq!(said.contains("does not run on main"), !runs, "{on}\n{said}");
    }
}

#[test]
fn the_default_branch_is_the_remotes_or_said_to_be_assumed() {
    let project = Project::new();
    project.gpumatrix("init").exits(0).prints("default branch: main (assumed");
    project.tool("rm", "-r .github");
    project.commit();
    project.tool("git", "branch -m master");
    project.tool("git", "switch -qc topic");
    project.gpumatrix("init").exits(0).prints("default branch: master (assumed");
    project.tool("rm", "-r .github");
    project.tool("git", "symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/25.10");
    project.gpumatrix("init").exits(0).prints("default branch: 25.10 (by origin/HEAD)");
    assert_has(&project.read(".github/workflows/gpumatrix.yml"), &[r#"branches: ["25.10"]"#]);
}

#[test]
fn a_project_without_a_test_workflow_gets_whole_ones_that_fit_its_runners() {
    let project = with_workflow("
on: {push: {branches: ['pull-request/[0-9]+']}}
jobs:
  benchmark:
    runs-on: linux-amd64-gpu-l4-latest-1
    container: {image: 'debian:13', options: -u root, env: {A: '${{ env.A }}', B: '${{ inputs.b }}'}}
    steps: [{run: pip install pytest && ./measure}]");
    project.write("ci/test-matrix.yml", NVIDIA_ROWS);
    assert_has(&init(&project), &["no workflow that seems to run tests"]);
    assert_eq!(
        workflows(&project),
        "ci.yml gpumatrix-bot.yml gpumatrix-dispatch.yml gpumatrix-nightly.yml gpumatrix.yml "
    );
    project.gpumatrix("check").exits(0);
    assert_has(
        &project.gpumatrix("plan").exits(0).stdout,
        &[
            "linux-amd64-gpu-l4-earliest-1",
            "linux-amd64-gpu-l4-latest-1",
            "linux-arm64-gpu-a100-latest-2",
        ],
    );
    let gate = project.read(".github/workflows/gpumatrix.yml");
    assert_has(
        &gate,
        &[
            r#"[main, "pull-request/[0-9]+"]"#,
            "matrix.platform == 'linux' && 'debian:13' || ''",
            "-u root",
            "env.A",
        ],
    );
    assert_lacks(&gate, &["pull_request", "inputs.b", "vars.", "shell:"]);
}

#[test]
fn generated_workflows_have_a_job_for_every_256_rows_and_no_nights_without_rows() {
    let project = Project::new();
    let rows: Vec<_> = (0..513).map(|number| serde_json::json!({"n": number})).collect();
    project.write("ci/test-matrix.json", serde_json::json!({"pull-request": rows}).to_string());
    assert_has(&init(&project), &["513 rows", "left out the nightly workflow"]);
    assert_has(
        &project.read(".github/workflows/gpumatrix.yml"),
        &[
            "count > 512",
            "fromJSON(needs.plan.outputs.matrix_3)",
            "needs: [plan, test, test_2, test_3]",
        ],
    );
    project.gpumatrix("plan --format github").exits(0).prints("matrix_3=").prints("self-hosted");
}

#[test]
fn nothing_is_overwritten_and_a_second_run_says_what_is_left() {
    let project = Project::new();
    project.gpumatrix("init").exits(0).prints("wrote gpumatrix.yml").prints("set `release`");
    project.gpumatrix("check").exits(0);
    project.gpumatrix("plan --tier pull-request").exits(0).prints("1 row,");
    for name in ["action.yml", "action/main.mjs"] {
        let ours = std::fs::read_to_string(format!("{REPOSITORY}/{name}")).unwrap();
        assert_eq!(project.read(&format!(".github/actions/gpumatrix/{name}")), ours);
    }
    project
        .write("gpumatrix.yml", "rows: [{id: mine}]")
        .write(".github/workflows/gpumatrix.yml", "# mine");
    let said = init(&project);
    assert_has(&said, &["kept  gpumatrix.yml", &format!("release: {RELEASE}")]);
    assert_lacks(&said, &["wrote"]);
    assert_eq!(
        project.read("gpumatrix.yml") + &project.read(".github/workflows/gpumatrix.yml"),
        "rows: [{id: mine}]# mine"
    );

    project.write(
        ".github/workflows/gpumatrix.yml",
        include_str!("samples/workflows/pull-request.yml"),
    );
    assert_has(&init(&project), &["those of an earlier `init`"]);

    let adopted = PLAIN
        .replace("run: pip install pytest", "uses: acme/gpumatrix@v1")
        .replace("python -m", "gpumatrix run -- python -m")
        + "  gate: {needs: test, steps: [{uses: acme/gpumatrix@v1, with: {args: gate}}]}";
    let project = with_workflow(&adopted);
    project.write("gpumatrix.yaml", format!("release: {RELEASE}"));
    project
        .gpumatrix("init")
        .exits(0)
        .prints(&format!("In gpumatrix.yaml, add:\n     rows: {CI}#test"));
    project.write("gpumatrix.yaml", format!("release: {RELEASE}\nrows: {CI}#test"));
    project.gpumatrix("init").exits(0).prints("No step is left");
    assert!(!project.path("gpumatrix.yml").exists());
    project.write("gpumatrix.yaml", "rowz: []").gpumatrix("init").exits(2).says("rowz");
}

#[test]
fn a_subfolder_stands_for_its_repository_with_or_without_git() {
    for has_git in [true, false] {
        let project = with_workflow(PLAIN);
        project.write("src/deep/file", "");
        if has_git {
            project.commit();
        }
        let output = project.command("init").current_dir(project.path("src/deep")).output();
        Finished::from(output.unwrap()).exits(0).prints("- uses: ./.github/actions/gpumatrix\n");
        assert_has(&project.read("gpumatrix.yml"), &["ci.yml#test"]);
    }
}

#[test]
fn odd_workflows_are_reported_and_passed_over() {
    let project = with_workflow(PLAIN);
    for (name, text) in [
        ("broken", &b"on: [push\njobs: {"[..]),
        ("empty", b""),
        ("binary", b"\xff\x00\x01"),
        ("loop", b"on: workflow_call\njobs: {a: {uses: ./.github/workflows/loop.yml}, b: {steps: [{run: pytest}]}}"),
        ("shapes", b"on: {push: {branches: ['[', 7]}}\njobs: {a: 1, b: {steps: x, strategy: [], needs: {}}, c: {steps: [{run: [1]}, {run: ''}, {run: 'A=1 ; cd'}]}}"),
    ] {
        project.write(&format!(".github/workflows/{name}.yml"), text);
    }
    let said = init(&project);
    assert_has(
        &said,
        &[
            "broken.yml:",
            "empty.yml: it has no `jobs`",
            "binary.yml: not UTF-8",
            "test workflow: .github/workflows/ci.yml",
        ],
    );
}

#[test]
fn a_release_that_no_job_could_install_is_refused_before_anything_is_written() {
    let project = Project::new();
    for (url, cause) in [
        ("v1.2.3", "expected the URL"),
        ("https://example.invalid/a b", "expected the URL"),
        ("https://example.invalid/v1#sha256=12", "hexadecimal"),
        ("https://github.com/acme/gpumatrix/releases/latest/download", "moves"),
        ("https://github.com/acme/gpumatrix/releases/tag/v1", "page"),
    ] {
        project.gpumatrix(&format!("init --release '{url}'")).exits(2).says(cause);
    }
    assert!(!project.path("gpumatrix.yml").exists());
    let pinned = format!("https://example.invalid/v1#sha256={}", "a".repeat(64));
    project
        .gpumatrix(&format!("init --release '{pinned}'"))
        .exits(0)
        .prints("wrote .github/actions");
    assert!(project.read("gpumatrix.yml").starts_with(&format!("release: {pinned}\n")));
}
