//! Finds secrets in text, and puts `***` in their place.
//!
//! A secret is known by its shape (`ghp_…`), by its label (`password=…`), or as the value of a variable whose
//! name marks it as one. A value such as `postgres` is an ordinary word too. It is masked only where a line
//! speaks of a password or the like before it, and never in an id.

mod secrets;
mod variables;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

pub(crate) use variables::names_a_secret;

use secrets::Secrets;

use crate::text::bounded;

pub(crate) const MASK: &str = "***";

/// Shapes that are credentials wherever they stand.
static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = [
        r"gh[pousr]_[\w.-]{20,}",
        r"github_pat_\w{20,}",
        r"glpat-[\w-]{20,}",
        r"\b(?:AKIA|ASIA)[0-9A-Z]{16}",
        r"\bhf_[A-Za-z0-9]{30,}",
        r"\bnpm_[A-Za-z0-9]{30,}",
        r"\b(?:nvapi|pypi|sk)-[\w-]{16,}[A-Z][\w-]{8,}",
        r"xox[abprs]-[\w-]{10,}",
        r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?su:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\z)",
        r"://(?<in_url>(?u:[^/\s:@]*:[^/\s]+))@",
    ];
    Regex::new(&format!("(?-u){}", shapes.join("|"))).expect("a valid regex")
});

const LABELS: &str =
    r"token|secret|passw(?:or)?d|passphrase|credentials?|(?:api|access|secret|private)[_-]?key";

/// Values that only their label gives away.
static LABELLED: LazyLock<Regex> = LazyLock::new(|| {
    let assigned = r#"(?:\\?["']?[ \t]*[=:][ \t]*\\?["']|=|:[ \t])"#;
    let shapes = [
        r"(?<short>passw(?:or)?d=)[\w+/=.~!@#$%^*-]{6,}".into(),
        // Outside a signed URL, a signature is a function's.
        format!(r"(?<label>(?:{LABELS}){assigned}|sig(?:nature)?=)[\w+/=.~!@#$%^*-]{{8,}}"),
        r#"(?<scheme>bearer[ \t]+|authorization["']?:[ \t]*["']?(?:basic|token)[ \t]+)[\w+/=.~-]{11,}"#.into(),
        r"(?<flag>--(?:token|password|api-key)[ \t]+)[\w+/=.~!@#$%^*-]{8,}".into(),
    ];
    Regex::new(&format!("(?i-u){}", shapes.join("|"))).expect("a valid regex")
});

/// The rest of a line that has named a secret.
static AFTER_LABEL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!("(?<label>(?i-u:{LABELS}|pwd|auth|_(?:pw|pass|key|pat)))(?<rest>.+)"))
        .expect("a valid regex")
});

#[derive(Clone, Debug, Default)]
pub struct Redactor {
    /// Each secret in every form that it may take.
    secrets: Secrets,
    /// The secrets that are ordinary words too.
    words: BTreeSet<String>,
}

impl Redactor {
    /// Takes in the secrets among these variables.
    pub fn learn<T: AsRef<str>>(&mut self, variables: impl IntoIterator<Item = (T, T)>) {
        let mut forms = Vec::new();
        for (name, value) in variables {
            for secret in &variables::secrets_in(name.as_ref(), value.as_ref()) {
                if variables::is_ordinary(secret) {
                    self.words.insert(secret.to_string());
                } else {
                    forms.extend(variables::forms(secret));
                }
            }
        }
        self.secrets.add(forms);
    }

    /// For test ids. Labels are left alone, since `[token=comma]` and `[token=period]` are two tests.
    pub(crate) fn name<'a>(&self, name: &'a str) -> Cow<'a, str> {
        let mut spans: Vec<_> = self.secrets.whole_in(name).collect();
        if TOKENS.is_match(name) {
            let each = TOKENS.captures_iter(name);
            spans.extend(
                each.filter_map(|found| found.name("in_url").or(found.get(0))).map(|it| it.range()),
            );
        }
        with_masks(name, spans)
    }

    /// Redacts first and cuts to about `limit` bytes afterwards, so that no cut hides a token's shape.
    pub fn text(&self, text: &str, limit: usize) -> String {
        if text.is_empty() {
            return String::new();
        }
        let masked = self.name(text);
        let masked = with_masks(&masked, self.secrets.shortened_in(&masked));
        let masked = self.without_words(&masked);
        let masked = LABELLED.replace_all(&masked, |found: &Captures| {
            let label = found.iter().skip(1).flatten().next().map_or("", |label| label.as_str());
            // As in a parser's `Unexpected token: identifier`.
            let is_prose = label.to_lowercase() == "token: "
                && variables::is_ordinary(&found[0][label.len()..]);
            if is_prose { found[0].to_owned() } else { format!("{label}{MASK}") }
        });
        bounded(&masked, limit).into_owned()
    }

    fn without_words<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.words.is_empty() {
            return text.into();
        }
        AFTER_LABEL.replace_all(text, |line: &Captures| {
            let mut rest = line["rest"].to_owned();
            for word in &self.words {
                rest = without_word(&rest, word);
            }
            line["label"].to_owned() + &rest
        })
    }

    /// For a command line, where a value's label can be the argument before it.
    pub fn arguments(&self, arguments: &mut [String]) {
        let mut follows_label = false;
        for argument in arguments {
            let (name, value) = argument
                .split_once('=')
                .map_or((&**argument, None), |(name, value)| (name, Some(value)));
            let is_label = (value.is_some() || name.starts_with("--"))
                && !name.contains(' ')
                && names_a_secret(name);
            let is_value = std::mem::replace(&mut follows_label, is_label && value.is_none());
            *argument = match value {
                _ if is_value => MASK.into(),
                Some(_) if is_label => format!("{name}={MASK}"),
                _ => self.text(argument, 4096),
            };
        }
    }
}

/// Masks `word` where it is not part of a longer one.
fn without_word(text: &str, word: &str) -> String {
    let joins = |next: char| next.is_alphanumeric() || next == '_';
    let spans = text.match_indices(word).map(|(start, _)| start..start + word.len());
    let whole =
        spans.filter(|it| !text[..it.start].ends_with(joins) && !text[it.end..].starts_with(joins));
    with_masks(text, whole.collect()).into_owned()
}

/// `text` with a mask for each of `spans`, or one for those that overlap.
fn with_masks(text: &str, mut spans: Vec<Range<usize>>) -> Cow<'_, str> {
    if spans.is_empty() {
        return text.into();
    }
    spans.sort_by_key(|span| span.start);
    let (mut masked, mut copied) = (String::new(), 0);
    for span in spans {
        if span.start >= copied {
            masked.extend([&text[copied..span.start], MASK]);
        }
        copied = copied.max(span.end);
    }
    (masked + &text[copied..]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redacted(text: &str) -> String {
        let mut redactor = Redactor::default();
        let variables =
            [("MY_API_KEY", "plain-looking"), ("PATH", "/usr/local/bin"), ("A_TOKEN", "true")];
        redactor.learn(variables);
        redactor.text(text, 1000)
    }

    #[test]
    fn masks_tokens_labelled_values_and_secret_variables() {
        let token = format!("ghs_123_{}.x-y", "a".repeat(30));
        assert_eq!(redacted(&format!("got {token} back")), "got *** back");
        assert_eq!(redacted("https://me:hunter2@host/x"), "https://***@host/x");
        assert_eq!(redacted("{'password': 'correct-horse'}"), "{'password': '***'}");
        assert_eq!(redacted("Authorization: Bearer abcdef0123456789"), "Authorization: Bearer ***");
        assert_eq!(redacted("mysql://me:with@sign@host/x"), "mysql://***@host/x");
        assert_eq!(redacted("password=hunter2"), "password=***");
        assert_eq!(redacted("key is plain-looking"), "key is ***");
    }

    #[test]
    fn masks_a_secret_that_is_escaped_shortened_or_an_argument() {
        let mut redactor = Redactor::default();
        redactor.learn([("A_PASSWORD", r#"one\two"three-four-five"#)]);
        assert_eq!(redactor.text(r#"'one\\two"three-four-five'"#, 99), "'***'");
        assert_eq!(
            redactor.text(r"'one\\tw...our-five' and so on...", 99),
            "'***...***' and so on..."
        );
        let mut words = ["--passphrase=a&b", "--api-key", "c", "-k", "token"].map(String::from);
        redactor.arguments(&mut words);
        assert_eq!(words, ["--passphrase=***", "--api-key", "***", "-k", "token"]);
    }

    #[test]
    fn masks_every_escaped_form_and_each_key_of_a_list() {
        let mut redactor = Redactor::default();
        redactor.learn([
            ("A_SECRET", "pä/ss\\漢 word"),
            ("API_KEYS", "first1first1first1,second2second2"),
            ("DATABASE_URL", "mysql://me:in-the%2Durl@host/db"),
        ]);
        for form in [
            r"p\xe4/ss\\\u6f22 word",
            r"p\\xe4/ss\\\\\\u6f22 word",
            r"p\u00e4/ss\\\u6f22 word",
            r"p\xc3\xa4/ss\\\xe6\xbc\xa2 word",
            r"p\xC3\xA4/ss\\\xE6\xBC\xA2 word",
            "p%C3%A4%2Fss%5C%E6%BC%A2+word",
            "second2second2",
            "in-the-url",
        ] {
            assert_eq!(redactor.name(&format!("t[{form}]")), "t[***]");
        }
    }

    #[test]
    fn secrets_that_come_one_by_one_are_all_found() {
        let mut redactor = Redactor::default();
        let secrets: Vec<_> =
            (0..50).map(|number| format!("é{number}-made-up-é{number}-ü")).collect();
        for secret in &secrets {
            redactor.learn([("A_TOKEN", secret.as_str())]);
        }
        assert_eq!(redactor.text(&secrets.join(" "), 999), ["***"; 50].join(" "));
        assert_eq!(redactor.text("é7-mad...p-é7-ü漢", 99), "***...***漢");
    }

    #[test]
    fn a_common_word_is_masked_only_after_a_label() {
        let mut redactor = Redactor::default();
        redactor.learn([("POSTGRES_PASSWORD", "postgres")]);
        assert_eq!(redactor.text("MYSQL_PWD=postgres", 99), "MYSQL_PWD=***");
        assert_eq!(redactor.name("test_password[postgres]"), "test_password[postgres]");
        assert_eq!(
            redactor.text("postgres: the password 'postgres' is not postgresql's\npostgres", 99),
            "postgres: the password '***' is not postgresql's\npostgres"
        );
    }

    #[test]
    fn leaves_ordinary_text_alone() {
        for text in [
            "true in /usr/local/bin",
            "token = next_token(stream)",
            "http://host:8080/a@b",
            "signature: complex128",
            "Unexpected token: identifier",
        ] {
            assert_eq!(redacted(text), text);
        }
    }

    #[test]
    fn a_cut_never_exposes_part_of_a_token() {
        let text = format!("{} ghp_{} {}", "x".repeat(490), "Z".repeat(36), "y".repeat(5000));
        assert!(!redacted(&text).contains('Z'));
    }
}
