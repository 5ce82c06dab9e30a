use gpumatrix_matrix::condition::{Condition, Vocabulary, separating};
use gpumatrix_matrix::facts::Facts;
use proptest::prelude::*;
use serde_json::json;

use crate::support::{facts, seeded};

fn parse(text: &str) -> Condition {
    Condition::parse(text, &Vocabulary::default()).unwrap()
}

#[test]
fn logic_has_three_values() {
    let machine = facts(json!({
        "os": "windows", "gpu.tma": false, "gpu.count": 2, "gpu.name": "NVIDIA L40S", "gpu.memory_gib": 23.5,
        "driver.cuda": "13.10", "driver.version": "580.65.06", "row.id": "a", "row.PY": "3.14t",
        r#"package("my-lib")"#: "2.5.0rc1", r#"package("gone")"#: null, r#"env("OFF")"#: "0",
    }));
    let check = |expected, texts: &[&str]| {
        for text in texts {
            assert_eq!(parse(text).evaluate(&machine), expected, "{text}");
        }
    };
    check(
        Some(true),
        &[
            "driver.cuda > 13.9 and driver.version == 580 and driver.cuda >= '13.10'",
            "os == 'Windows' or gpu.rdma",
            "not (gpu.tma and gpu.rdma)",
            "gpu.count in [1, 2] and gpu.count not in [3] and gpu.memory_gib > 23.25",
            r#"gpu.name matches "\bL40S?$""#,
            r#"package("My_Lib") >= 2.5 and not package("gone") and not env("OFF")"#,
            r#"row.PY >= 3.14 and row.PY == "3.14t" and row.FLAVOR != "wsl""#,
            "gpu.tma and false or true",
        ],
    );
    check(Some(false), &["driver.cuda > 13", "gpu.rdma and gpu.tma", r#"package("gone") < 1"#]);
    check(
        None,
        &[
            "gpu.rdma",
            "not gpu.rdma",
            "gpu.rdma or gpu.tma",
            "gpu.cc != 9.0",
            r#"package("unseen")"#,
        ],
    );
}

#[test]
fn slips_are_underlined_and_explained() {
    for (text, underlined, advice) in [
        ("gpu.tam", "gpu.tam", "did you mean `gpu.tma`?"),
        ("os = 'linux'", "=", "did you mean `==`?"),
        ("wsl && tegra", "&&", "did you mean `and`?"),
        ("os == windows", "windows", r#"did you mean `"windows"`?"#),
        ("os == 'widnows'", "'widnows'", "did you mean `windows`?"),
        ("gpu.cc >= 'hopper'", "'hopper'", "is a version"),
        ("gpu.tma == 1", "1", "is true or false"),
        ("gpu.name < 'a'", "<", "no order"),
        ("wsl or gpu.cc", "gpu.cc", "compare it"),
        ("gpu.name matches '('", "'('", "not a regular expression"),
        ("(wsl", "", "expected `)`"),
        (&"(".repeat(10_000), "(", "nested more than"),
    ] {
        let mistake = Condition::parse(text, &Vocabulary::default()).unwrap_err();
        assert_eq!(&text[mistake.span.clone()], underlined);
        assert!(
            format!("{mistake} {}", mistake.help.as_deref().unwrap_or("")).contains(advice),
            "{mistake:?}"
        );
    }
}

#[test]
fn inference_finds_boundaries_alternatives_and_several_terms() {
    let machine = |os: &str, cuda: &str, tma: bool| {
        facts(json!({"os": os, "driver.cuda": cuda, "gpu.tma": tma}))
    };
    let infer = |inside: &[Facts], outside: &[Facts]| {
        let found =
            separating(&inside.iter().collect::<Vec<_>>(), &outside.iter().collect::<Vec<_>>());
        found.iter().map(Condition::to_string).collect::<Vec<_>>()
    };
    let old = [machine("linux", "12.9", true), machine("windows", "13.0", false)];
    assert_eq!(
        infer(&old, &[machine("linux", "13.1", false), machine("windows", "13.10", true)]),
        ["driver.cuda < 13.1"]
    );
    assert_eq!(
        infer(&old[1..], &[machine("linux", "13.0", true)]),
        [r#"os == "windows""#, "not gpu.tma"]
    );
    assert_eq!(
        infer(&old[1..], &[machine("linux", "13.0", false), machine("windows", "13.0", true)]),
        [r#"os == "windows" and not gpu.tma"#]
    );
    assert_eq!(infer(&old, &old[..1]), [""; 0]);
    assert_eq!(infer(&old[..1], &[Facts::default()]), [""; 0]);
}

fn any_condition() -> impl Strategy<Value = String> {
    let term = prop_oneof![
        "wsl|true|gpu\\.attribute\\(12\\) < -?[0-9]|driver\\.cuda (<|>=|!=) 1[0-9]\\.[0-9]{1,2}|os in \\['linux', 'windows'\\]",
        any::<String>().prop_map(|text| format!("gpu.name == '{}'", text.replace('\'', "''"))),
    ];
    term.prop_recursive(4, 16, 2, |inner| {
        prop_oneof![
            inner.clone().prop_map(|inner| format!("not ({inner})")),
            (inner.clone(), "and|or", inner)
                .prop_map(|(left, joint, right)| format!("({left}) {joint} {right}")),
        ]
    })
}

fn any_machine() -> impl Strategy<Value = Facts> {
    let parts = ("linux|windows", "1[23]\\.(0|1|9|10)", any::<Option<bool>>(), 1..4, "T4|L4|H100");
    parts.prop_map(|(os, cuda, tma, count, name)| {
        let mut machine =
            facts(json!({"os": os, "driver.cuda": cuda, "gpu.count": count, "gpu.name": name}));
        machine.record("gpu.tma", tma.ok_or("unknown"));
        machine
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn printing_and_parsing_gives_the_same_condition(text in any_condition()) {
        let condition = parse(&text);
        prop_assert_eq!(parse(&condition.to_string()), condition);
    }

    #[test]
    fn an_inferred_condition_covers_every_failing_row_and_no_passing_one(
        failing in prop::collection::vec(any_machine(), 1..5),
        passing in prop::collection::vec(any_machine(), 1..7),
    ) {
        for condition in separating(&failing.iter().collect::<Vec<_>>(), &passing.iter().collect::<Vec<_>>()) {
            let condition = parse(&condition.to_string());
            prop_assert!(condition.terms().len() <= 3);
            prop_assert!(failing.iter().all(|machine| condition.holds(machine)), "{condition}");
            prop_assert!(passing.iter().all(|machine| condition.evaluate(machine) == Some(false)), "{condition}");
        }
    }
}
