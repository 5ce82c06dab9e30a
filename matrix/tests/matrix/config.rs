use gpumatrix_matrix::config::Config;
use miette::Diagnostic;

fn parse(text: &str) -> Config {
    crate::support::parsed(text).unwrap()
}

fn ids(config: &Config) -> Vec<&str> {
    config.rows.iter().map(|row| row.id.as_str()).collect()
}

#[test]
fn mistakes_name_their_line_and_cause() {
    for (text, expected) in [
        ("rulez: []", "1: unknown key `rulez` | did you mean `rules`?"),
        ("rules:\n- tests: a\n  xfial: wsl", "3: unknown key `xfial` | did you mean `xfail`?"),
        ("rules:\n- tests: a", "2: this rule has no effect"),
        (
            "# éééééééééééé\nrules:\n- skip: wsl\n  tests: *::test_a",
            "4: reference to unknown value | a pattern that starts with `*` needs quotes",
        ),
        ("rules:\n- tests: a\n  reason: bug: 7\n  skip: wsl", "3: mapping values are not allowed"),
        ("rules:\n- tests: a\n\tskip: wsl", "2: while scanning a plain scalar, found a tab"),
        ("rows: [{CUDA_VER: 13,10}]", "`10` has no value | a version has a point"),
        ("rules:\n- skip: wsl", "2: this rule does not say which tests"),
        ("rules:\n- {tests: [], skip: wsl}", "2: `tests` is empty"),
        ("rules:\n- {tests: a, skip: wsl, message: x}", "2: `message` needs `xfail` or `flaky`"),
        ("rules:\n- {tests: a, xfail: wsl, fails: [crahs]}", "did you mean `crash`?"),
        (
            "rules:\n- {tests: a, xfail: wsl, strict: maybe}",
            "expected true or false, found `maybe`",
        ),
        ("rules:\n- {tests: a, timeout: soon}", "`soon` is not a duration"),
        ("rules:\n- tests: a\n  skip:", "3: expected a single value, found nothing"),
        ("rules:\n- tests: a\n  skip: >\n    wsl and\n    tgera", "5: unknown fact `tgera`"),
        ("rules:\n- tests: a\n  skip: wsl\n  skip: tegra", "4: duplicate"),
        (
            "suites: {core: {}}\nrules: [{suite: cor, skip: true}]",
            "unknown suite `cor` | did you mean `core`?",
        ),
        ("rows: [{GPU: t4}]\nrules: [{tests: a, skip: row.GUP}]", "did you mean `row.GPU`?"),
        ("rules: [{tests: a, skip: custom.nothing}]", "unknown fact `custom.nothing`"),
        (
            "rows:\n- id: a\n  requried: false",
            "3: unknown key `requried` | did you mean `required`?",
        ),
        ("rows:\n- id: a\n- id: a", "3: duplicate row `a`"),
        ("rows: [{id: a/b}]", "`a/b` is not a usable name"),
        ("rows: {axes: {a: [1]}, exclude: [{a: 2}]}", "matches no row"),
        ("suites: {a: {command: make && pytest}}", "`&&` needs a shell"),
    ] {
        let error = crate::support::parsed(text).unwrap_err();
        let said =
            format!("{error} | {}", error.help().map(|help| help.to_string()).unwrap_or_default());
        assert!(said.contains(expected), "{said}");
    }
}

/// The error's own line, and then that of each mistake that it lists.
fn mistakes(text: &str) -> Vec<String> {
    let error = crate::support::parsed(text).unwrap_err();
    let listed = error.related().into_iter().flatten().map(ToString::to_string);
    std::iter::once(error.to_string()).chain(listed).collect()
}

#[test]
fn mistakes_in_different_sections_rules_and_rows_are_listed_together() {
    let text = "\
rules:
- {tests: a, skip: tgera}
- {tests: b, skip: wsl}
- {tests: c, xfial: wsl}
- {tests: d}
histroy: here
rows:
  axes: {GPU: [l4]}
  exclude: [{GPU: t4}]
  include:
  - {id: a, requried: false}
  - {id: b}
  - {id: b}
suites: {a: {command: make && pytest}}";
    insta::assert_snapshot!(mistakes(text).join("\n"), @r"
    found 8 mistakes
    gpumatrix.yml:2: unknown fact `tgera`
    gpumatrix.yml:4: unknown key `xfial`
    gpumatrix.yml:5: this rule has no effect
    gpumatrix.yml:6: unknown key `histroy`
    gpumatrix.yml:9: this `exclude` matches no row
    gpumatrix.yml:11: unknown key `requried`
    gpumatrix.yml:13: duplicate row `b`
    gpumatrix.yml:14: `&&` needs a shell, and none runs this command
    ");
}

#[test]
fn mistakes_within_one_section_rule_or_row_are_all_listed() {
    let text = "\
suites:
  a: {cdw: x, epoch: one}
  b: {env: {A=1: x}}
rules:
- {tests: [], skip: tgera, xfail: wls}
- {tset: a, strict: maybe}
rows:
- {requried: no, outside_ci: maybe, expect: gpu.tmaa}";
    let lines: Vec<_> =
        mistakes(text)[1..].iter().map(|said| said.split(':').nth(1).unwrap().to_owned()).collect();
    assert_eq!(lines.join(" "), "2 2 3 5 5 5 6 6 8 8 8");
}

#[test]
fn mistakes_in_the_settings_of_rows_hide_no_others() {
    for (settings, expected) in [
        (
            "expect: gpu.tmaa, optional: wls, include: [{requried: no}]",
            &["tmaa", "wls", "requried"][..],
        ),
        (
            "axes: {GPU: [l4]}, expect: wls, optional: row.MIG, id: [GUP, OS], labels: {A: {a: b}, B: {a: b}}",
            &["wls", "MIG", "`GUP`", "`OS`", "`A`", "`B`"],
        ),
        (
            "axes: {A: [],\n  B: []}",
            &[":1: this axis has no values", ":2: this axis has no values"],
        ),
    ] {
        let said = mistakes(&format!("rows: {{{settings}}}"));
        assert_eq!(said.len(), 1 + expected.len(), "{said:?}");
        assert!(expected.iter().all(|part| said.iter().any(|it| it.contains(part))), "{said:?}");
    }
}

#[test]
fn a_mistake_is_not_blamed_on_those_who_name_its_section() {
    for (section, user) in [
        ("custom: {ib: 'a && b'}", "rules: [{tests: a, skip: custom.ib}]"),
        ("custm: {ib: ibstat}", "rows: [{id: a, expect: custom.ib}]"),
        ("suites: {a: {}, b: {cdw: x}}", "rules: [{suite: b, skip: true}]"),
        ("rows: [{GPU: l4}, {MIG: on, requried: no}]", "rules: [{tests: a, skip: row.MIG}]"),
    ] {
        let said = mistakes(&format!("{section}\n{user}"));
        assert!(matches!(&said[..], [only] if only.starts_with("gpumatrix.yml:1:")), "{said:?}");
    }
}

#[test]
fn a_list_of_mistakes_is_short_and_repeats_none() {
    let many = mistakes(&format!("rules:\n{}", "- {tests: a}\n".repeat(1000)));
    assert_eq!((&*many[0], many.len()), ("found 100 mistakes, and there may be more", 101));

    let rows = "- *row\n".repeat(500);
    let said =
        mistakes(&format!("x-row: &row {{requried: no}}\nrows:\n{rows}rules: [{{tests: a}}]"));
    insta::assert_snapshot!(said.join("\n"), @r"
    found 2 mistakes, and there may be more
    gpumatrix.yml:1: unknown key `requried`
    gpumatrix.yml:503: this rule has no effect
    ");

    let too_many = mistakes(&format!(
        "rows:\n- id: r{}",
        (0..10_005).map(|n| n.to_string()).collect::<Vec<_>>().join("\n- id: r")
    ));
    assert!(
        matches!(&too_many[..], [only] if only.contains("more than 10000 rows")),
        "{too_many:?}"
    );
}

#[test]
fn values_stay_as_they_were_spelled_through_anchors_and_merges() {
    let config = parse(
        "x-base: &base {PY_VER: 3.10, N: 010, ON: no}\nrows:\n- {<<: *base, id: a, CUDA_VER: 13.10}",
    );
    let keys: Vec<_> =
        config.rows[0].keys.iter().map(|(key, value)| format!("{key}={value}")).collect();
    assert_eq!(keys, ["CUDA_VER=13.10", "N=010", "ON=no", "PY_VER=3.10"]);
    assert!(parse("# nothing yet\n").rules.is_empty());
}

#[test]
fn axes_multiply_and_an_id_depends_on_its_row_alone() {
    let config = parse(
        "rows:\n  axes: {GPU: [l4, h100], PY_VER: [3.10, 3.14t]}\n  exclude: [{GPU: l4, PY_VER: 3.14t}]\n  \
         include: [{GPU: t4, GPU_COUNT: 2, ENV: {MODE: a b}}]\n  runs_on: gpu-{GPU}\n  optional: row.PY_VER >= 3.14",
    );
    assert_eq!(ids(&config), ["l4-py3.10", "h100-py3.10", "h100-py3.14t", "t4-x2-a_b-378d17"]);
    assert_eq!(
        config.rows.iter().map(|row| row.required).collect::<Vec<_>>(),
        [true, true, false, true]
    );
    assert_eq!(config.rows[1].runs_on, ["gpu-h100"]);
    assert_eq!(
        config.row(r#"{"PY_VER": "3.10", "GPU": "h100"}"#, None, crate::support::no_files).unwrap(),
        config.rows[1]
    );
    assert_eq!(ids(&parse("rows: {axes: {GPU: [l4], CUDA_VER: [13.0]}, id: [GPU]}")), ["l4"]);
}

#[test]
fn lints_see_past_any_number_of_rules_that_cannot_clash_and_refuse_too_many_that_can() {
    let errors = |rule: &str| {
        let rules =
            format!("rules:\n{}{}", rule.repeat(500), "- {tests: b, skip: wsl}\n".repeat(2));
        let lints = gpumatrix_matrix::lint::check(&parse(&rules)).into_iter();
        lints.filter(|lint| lint.is_error).map(|lint| lint.message).collect::<Vec<_>>()
    };
    assert!(
        matches!(&errors("- {tests: '*', flaky: true}\n")[..], [only] if only.contains("overlaps"))
    );
    assert!(
        matches!(&errors("- {tests: a, skip: true}\n")[..], [only] if only.contains("too many"))
    );
}

#[test]
fn a_label_that_no_runner_can_have_is_a_lint() {
    let config = parse("rows: {include: [{GPU: l4}], runs_on: 'gpu-{GPU}-{DRIVER}'}");
    let lints = gpumatrix_matrix::lint::check(&config);
    assert!(
        matches!(&lints[..], [only] if only.is_error && only.message.contains("gpu-l4-{DRIVER}"))
    );
}
