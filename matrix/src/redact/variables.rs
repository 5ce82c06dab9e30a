//! Which variables hold secrets, and the forms that those take in ids and messages.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;

/// Anything shorter would be masked all over ordinary text.
const SHORTEST_SECRET: usize = 8;
/// Even after a label, `1` and `yes` are better left alone.
const SHORTEST_WORD: usize = 4;
const LONGEST_WORD: usize = 12;

/// Words that mark a name also at the end of a longer word: `PGPASSWORD`, `authToken`.
const ENDINGS: [&str; 8] =
    ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "APIKEY", "ACCESSKEY"];
/// Words that do so only by themselves.
const WORDS: [&str; 13] = [
    "KEY",
    "PASS",
    "PWD",
    "PW",
    "PAT",
    "AUTH",
    "AUTHORIZATION",
    "BEARER",
    "CRED",
    "JWT",
    "COOKIE",
    "WEBHOOK",
    "DSN",
];
/// A name that ends so tells where a secret is, or of what kind.
const POINTERS: [&str; 8] = ["FILE", "PATH", "DIR", "SOURCE", "SOCK", "NAME", "TYPE", "METHOD"];

pub(crate) fn names_a_secret(variable: &str) -> bool {
    let name = variable.to_ascii_uppercase();
    let words: Vec<_> = name.split(|letter: char| !letter.is_ascii_alphabetic()).collect();
    let marks = |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|end| word.ends_with(end));
    let is_marked =
        words.iter().any(|word| marks(word) || word.strip_suffix('S').is_some_and(marks));
    let is_pointer = name == "PWD" || words.last().is_some_and(|last| POINTERS.contains(last));
    !is_pointer && (is_marked || name.ends_with("CONNECTION_STRING"))
}

/// The parts of a variable's value that are secret.
pub(super) fn secrets_in<'a>(name: &str, value: &'a str) -> Vec<Cow<'a, str>> {
    static IN_URL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"://[^/\s:@]*:([^/\s]+)@").expect("a valid regex"));
    let mut secrets = Vec::new();
    if value.contains('@') {
        for (_, [password]) in IN_URL.captures_iter(value).map(|url| url.extract()) {
            secrets.extend([password.into(), percent_decode_str(password).decode_utf8_lossy()]);
        }
    }
    if names_a_secret(name) {
        // Tracebacks indent and quote, so a secret of several lines never appears whole.
        secrets.extend(value.lines().map(|line| line.trim().into()));
        // Nor does a list of keys, or a JSON document with one in it.
        let parts = value.split([',', ';', ':', '=', '"', '\'', ' ', '\n']);
        let has_digit = |part: &str| part.contains(|letter: char| letter.is_ascii_digit());
        secrets.extend(
            parts.filter(|part| part.len() >= LONGEST_WORD && has_digit(part)).map(Cow::from),
        );
    }
    secrets
        .retain(|secret| secret.len() >= SHORTEST_WORD && !["true", "false"].contains(&&**secret));
    secrets
}

/// Whether text that has nothing to do with the secret may well have it: it is short, a number or a word.
pub(super) fn is_ordinary(secret: &str) -> bool {
    let is_number = secret.bytes().all(|byte| byte.is_ascii_digit());
    secret.len() < SHORTEST_SECRET || secret.len() <= LONGEST_WORD && (is_number || is_word(secret))
}

/// Letters that can be read aloud, as random ones mostly cannot.
fn is_word(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    let is_of_one_case = text == text.to_ascii_uppercase() || text.get(1..) == lower.get(1..);
    let mut consonant_runs = lower.split(['a', 'e', 'i', 'o', 'u', 'y']);
    text.bytes().all(|byte| byte.is_ascii_alphabetic())
        && is_of_one_case
        && consonant_runs.all(|run| run.len() <= 4)
}

/// `secret` as it is, and as pytest's ids, Python, JSON, GoogleTest and URLs escape it.
pub(super) fn forms(secret: &str) -> Vec<String> {
    let of_python = escaped(secret, |letter| match u32::from(letter) {
        code @ ..=0xff => format!(r"\x{code:02x}"),
        code @ ..=0xffff => format!(r"\u{code:04x}"),
        code => format!(r"\U{code:08x}"),
    });
    let of_json = escaped(secret, |letter| {
        let units: Vec<_> =
            letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!(r"\u{unit:04x}")).collect();
        units.concat()
    });
    let of_bytes = escaped(secret, |letter| bytes_in_hex(letter, r"\x").to_lowercase());
    let of_gtest = escaped(secret, |letter| bytes_in_hex(letter, r"\x"));
    let of_repr = escaped(secret, String::from);

    let mut forms = vec![secret.to_owned()];
    for form in [of_python, of_json, of_bytes, of_gtest, of_repr] {
        // A message may quote an id, which escapes it once more.
        let quoted =
            [form.replace('\'', r"\'"), form.replace('"', r#"\""#), form.replace('\\', r"\\")];
        forms.extend(quoted.into_iter().chain([form]));
    }
    let in_url = secret.chars().map(|letter| match letter {
        'a'..='z' | 'A'..='Z' | '0'..='9' | '-' | '.' | '_' | '~' => letter.into(),
        _ => bytes_in_hex(letter, "%"),
    });
    let in_url: String = in_url.collect();
    forms.extend([in_url.replace("%2F", "/"), in_url.replace("%20", "+"), in_url]);
    forms
}

/// With backslashes and tabs escaped, and whatever else is not printable ASCII as `other` has it.
fn escaped(text: &str, other: impl Fn(char) -> String) -> String {
    let each = text.chars().map(|letter| match letter {
        '\\' => r"\\".into(),
        '\t' => r"\t".into(),
        ' '..='~' => letter.into(),
        _ => other(letter),
    });
    each.collect()
}

fn bytes_in_hex(letter: char, prefix: &str) -> String {
    let mut hex = String::new();
    for byte in letter.encode_utf8(&mut [0; 4]).bytes() {
        let _ = write!(hex, "{prefix}{byte:02X}");
    }
    hex
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_mark_secrets_but_not_their_places() {
        let secret = "API_KEY_PROD SSH_PRIVATE_KEY_B64 API_KEYS MY_SECRETS MYSQL_PWD PGPASSWORD TOKEN2 \
            npm_config__authToken DB_PASS DOCKER_AUTH_CONFIG SLACK_WEBHOOK_URL AZURE_CONNECTION_STRING";
        let plain = "PWD OLDPWD PATH TOKEN_FILE SSH_AUTH_SOCK TOKENIZERS_PARALLELISM KEYBOARD \
            GIT_AUTHOR_EMAIL SECRET_NAME BYPASS_CACHE";
        assert_eq!(secret.split(' ').find(|name| !names_a_secret(name)), None);
        assert_eq!(plain.split(' ').find(|name| names_a_secret(name)), None);
    }

    #[test]
    fn only_short_values_numbers_and_words_are_ordinary() {
        for word in ["postgres", "Password", "minioadmin", "CHANGEME", "s3cr3t", "10000000"] {
            assert!(is_ordinary(word), "{word}");
        }
        for secret in ["hunter22", "qwhdkzpx", "aBoDiFuG", "correcthorsebattery", "two-words"] {
            assert!(!is_ordinary(secret), "{secret}");
        }
    }
}
