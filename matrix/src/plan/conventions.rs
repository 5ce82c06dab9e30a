//! What the keys of NVIDIA's matrix files mean: how they make an id, and what they ask of a runner.

use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::{Captures, Regex};

use super::{Keys, Requirement};
use crate::condition::{Condition, Vocabulary};
use crate::version::is_version;

/// The key that holds the platform under which a matrix file lists the row.
pub(crate) const PLATFORM: &str = "platform";
/// These lead an id, in this order. Other keys follow by name.
const LEADING: [&str; 10] = [
    "GPU",
    "GPU_COUNT",
    "FLAVOR",
    "DRIVER_MODE",
    PLATFORM,
    "ARCH",
    "PY_VER",
    "CUDA_VER",
    "LOCAL_CTK",
    "DRIVER",
];
const LONGEST_READABLE: usize = 64;

/// An id that depends on this row alone, so that it stays when other rows change.
pub(crate) fn id(keys: &Keys, chosen: &[String]) -> String {
    let mut names: Vec<_> = chosen.iter().collect();
    if names.is_empty() {
        names.extend(keys.keys());
        names.sort_by_key(|name| {
            LEADING.iter().position(|leading| leading == name).unwrap_or(LEADING.len())
        });
    }
    let told: Vec<_> =
        names.iter().filter_map(|name| Some((name, word(name, keys.get(*name)?, keys)?))).collect();
    let exact = told.iter().map(|(_, word)| word.as_str()).collect::<Vec<_>>().join("-");
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let mut id = exact
        .to_lowercase()
        .replace(|c| !is_safe(c), "_")
        .trim_start_matches(['.', '-'])
        .to_owned();
    if id.len() == exact.len()
        && exact.chars().all(is_safe)
        && (1..=LONGEST_READABLE).contains(&id.len())
    {
        return id;
    }
    // What was cut or replaced still has to tell rows apart.
    id.truncate(LONGEST_READABLE - 8);
    let spelled_out: String =
        told.iter().flat_map(|(name, word)| [name, "=", word, "\n"]).collect();
    let digest = xxhash_rust::xxh3::xxh3_64(spelled_out.as_bytes()) >> 40;
    format!(
        "{}-{digest:06x}",
        if id.is_empty() { "row" } else { id.trim_end_matches(['-', '_', '.']) }
    )
}

/// What a key adds to an id. The usual value adds nothing.
fn word(name: &str, value: &str, keys: &Keys) -> Option<String> {
    let last_name = name.rsplit('.').next().unwrap_or(name).to_lowercase();
    Some(match (name, value) {
        ("GPU_COUNT", "1") | ("DRIVER", "latest") | (PLATFORM, "linux") => return None,
        (PLATFORM, "windows") if keys.contains_key("DRIVER_MODE") => return None,
        ("GPU_COUNT", count) => format!("x{count}"),
        ("PY_VER", version) => format!("py{version}"),
        ("CUDA_VER", version) => format!("cu{version}"),
        ("LOCAL_CTK", "1") => "ctk".into(),
        ("LOCAL_CTK", "0") => "wheel".into(),
        (_, "true") => last_name,
        (_, "false") => format!("no{last_name}"),
        _ if value.starts_with(|c: char| c.is_alphabetic()) || name.eq_ignore_ascii_case("gpu") => {
            value.into()
        }
        _ => format!("{last_name}{value}"),
    })
}

/// What a row's keys say about its hardware.
pub(crate) fn requirements(keys: &Keys) -> Vec<Requirement> {
    let each = keys.iter().filter_map(|(key, value)| {
        let condition =
            Condition::parse(&condition(key, &value.to_lowercase())?, &Vocabulary::default())
                .ok()?;
        Some(Requirement { condition, key: Some((key.clone(), value.clone())) })
    });
    each.collect()
}

fn condition(key: &str, value: &str) -> Option<String> {
    Some(match (key, value) {
        ("ARCH", "amd64" | "x64" | "x86_64") => r#"arch == "x86_64""#.into(),
        ("ARCH", "arm64" | "aarch64") => r#"arch == "aarch64""#.into(),
        ("GPU", "none" | "cpu") => "gpu.count == 0".into(),
        ("GPU", model) if model != "any" => {
            // `rtx4090` is "RTX 4090", but `l4` is not "L40S" and `h200` is not "GH200".
            let letters: Vec<_> = model.matches(|c: char| c.is_ascii_alphanumeric()).collect();
            format!(r#"gpu.name matches "(?i-u)\b{}\b""#, letters.join("[ _-]?"))
        }
        ("GPU_COUNT", count) => format!("gpu.count == {count}"),
        ("DRIVER_MODE", model) => format!(r#"gpu.driver_model == "{model}""#),
        ("DRIVER", version) if is_version(version) => format!("driver.version == {version}"),
        ("FLAVOR", "wsl") => "wsl".into(),
        (PLATFORM, "linux" | "windows") => format!(r#"os == "{value}""#),
        _ => return None,
    })
}

/// For each key, what its values are called in a runner label. `*` stands for any other value.
pub(crate) type LabelWords = IndexMap<String, IndexMap<String, String>>;

/// Fills each `{KEY}` of a runner label. `{A|B}` takes the first of the keys that the row has.
pub(crate) fn fill(label: &str, keys: &Keys, words: &LabelWords) -> String {
    static PLACEHOLDER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\{([^{}]+)\}").expect("a valid regex"));
    let word = |found: &Captures| {
        let Some((key, value)) = found[1].split('|').find_map(|key| keys.get_key_value(key)) else {
            return found[0].to_owned();
        };
        words
            .get(key)
            .and_then(|words| words.get(value).or(words.get("*")))
            .unwrap_or(value)
            .clone()
    };
    PLACEHOLDER.replace_all(label, word).into_owned()
}
