//! Removes tokens and secret-looking values from text on its way into a report or matrix.

use std::borrow::Cow;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use regex::Regex;

use crate::text::bounded;

const MASK: &str = "***";
/// Shorter values, such as `true`, would be masked all over ordinary text.
const SHORTEST_SECRET: usize = 8;
const SECRET_WORDS: [&str; 9] = [
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "CREDENTIALS",
    "APIKEY",
    "PAT",
];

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
        r"(?<before>://)(?u:[^/\s:@]*:[^/\s@]+)(?<after>@)",
    ];
    Regex::new(&format!("(?-u){}", shapes.join("|"))).expect("a valid regex")
});

/// Values that only their label gives away.
static LABELLED: LazyLock<Regex> = LazyLock::new(|| {
    let label = r"token|secret|passw(?:or)?d|passphrase|credentials?|(?:api|access|secret|private)[_-]?key|signature|sig";
    let shapes = [
        format!(r#"(?<label>(?:{label})(?:\\?["']?[ \t]*[=:][ \t]*\\?["']|=|:[ \t]))[\w+/=.~!@#$%^*-]{{8,}}"#),
        r#"(?<scheme>bearer[ \t]+|authorization["']?:[ \t]*["']?(?:basic|token)[ \t]+)[\w+/=.~-]{12,}"#.into(),
        r"(?<flag>--(?:token|password|api-key)[ \t]+)[\w+/=.~!@#$%^*-]{8,}".into(),
    ];
    Regex::new(&format!("(?i-u){}", shapes.join("|"))).expect("a valid regex")
});

/// Masks known token shapes, and the values of variables whose names mark them as secret.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    secrets: Vec<String>,
    searcher: Option<AhoCorasick>,
}

impl Redactor {
    pub fn learn(&mut self, variables: impl IntoIterator<Item = (String, String)>) {
        let known = self.secrets.len();
        for (_, value) in variables.into_iter().filter(|(name, _)| names_a_secret(name)) {
            // Tracebacks indent and quote, so a secret of several lines never appears whole.
            for line in value.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_SECRET) {
                // As it is, and as Python's repr and JSON escape it.
                let escaped = line.replace('\\', r"\\");
                for form in [
                    line.to_owned(),
                    escaped.replace('\'', r"\'"),
                    escaped.replace('"', r#"\""#),
                    escaped,
                ] {
                    if !self.secrets.contains(&form) {
                        self.secrets.push(form);
                    }
                }
            }
        }
        if self.secrets.len() > known {
            let searcher =
                AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&self.secrets);
            self.searcher = Some(searcher.expect("an environment fits in an automaton"));
        }
    }

    /// For test ids. Labels are left alone, since `[token=comma]` and `[token=period]` are two tests.
    pub fn name<'a>(&self, name: &'a str) -> Cow<'a, str> {
        let masked = TOKENS.replace_all(name, "${before}***${after}");
        match &self.searcher {
            Some(searcher) if searcher.is_match(&*masked) => {
                searcher.replace_all(&masked, &vec![MASK; self.secrets.len()]).into()
            }
            _ => masked,
        }
    }

    /// Redacts first and cuts to about `limit` bytes afterwards, so that no cut hides a token's shape.
    pub fn text(&self, text: &str, limit: usize) -> String {
        if text.is_empty() {
            return String::new();
        }
        let masked = self.name(text);
        let masked = self.without_shortened_secrets(&masked);
        bounded(&LABELLED.replace_all(&masked, "${label}${scheme}${flag}***"), limit).into_owned()
    }

    /// pytest shortens a long value to `head...tail`.
    fn without_shortened_secrets<'a>(&self, text: &'a str) -> Cow<'a, str> {
        const SHORTEST_PART: usize = 5;
        const LONGEST_PART: usize = 128;
        if self.secrets.is_empty() || !text.contains("...") {
            return text.into();
        }
        let longest = |is_part: &dyn Fn(&str, usize) -> bool| {
            let lengths = self.secrets.iter().filter_map(|secret| {
                (SHORTEST_PART..secret.len().min(LONGEST_PART))
                    .rfind(|&length| is_part(secret, length))
            });
            lengths.max().unwrap_or(0)
        };
        let last = text.matches("...").count();
        let pieces = text.split("...").enumerate().map(|(index, piece)| {
            if piece.len() < SHORTEST_PART {
                return piece.to_owned();
            }
            let tail = longest(&|secret, length| {
                index > 0
                    && secret
                        .get(secret.len() - length..)
                        .is_some_and(|tail| piece.starts_with(tail))
            });
            let head = longest(&|secret, length| {
                index < last
                    && secret.get(..length).is_some_and(|head| piece[tail..].ends_with(head))
            });
            [
                if tail > 0 { MASK } else { "" },
                &piece[tail..piece.len() - head],
                if head > 0 { MASK } else { "" },
            ]
            .concat()
        });
        pieces.collect::<Vec<_>>().join("...").into()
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
                && names_a_secret(&name.replace('-', "_"));
            let is_value = std::mem::replace(&mut follows_label, is_label && value.is_none());
            *argument = match value {
                _ if is_value => MASK.into(),
                Some(_) if is_label => format!("{name}={MASK}"),
                _ => self.text(argument, 4096),
            };
        }
    }
}

fn names_a_secret(variable: &str) -> bool {
    let name = variable.to_ascii_uppercase();
    let is_pointer = ["_FILE", "_PATH", "_DIR", "_SOURCE"].iter().any(|end| name.ends_with(end));
    let is_secret = |word: &str| {
        SECRET_WORDS
            .iter()
            .any(|&secret| word == secret || secret.len() > 4 && word.ends_with(secret))
    };
    !is_pointer
        && (name.ends_with("_KEY") || name.ends_with("_PASS") || name.split('_').any(is_secret))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redacted(text: &str) -> String {
        let mut redactor = Redactor::default();
        let variables =
            [("MY_API_KEY", "plain-looking"), ("PATH", "/usr/local/bin"), ("A_TOKEN", "true")];
        redactor.learn(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
        redactor.text(text, 1000)
    }

    #[test]
    fn masks_tokens_labelled_values_and_secret_variables() {
        let token = format!("ghs_123_{}.x-y", "a".repeat(30));
        assert_eq!(redacted(&format!("got {token} back")), "got *** back");
        assert_eq!(redacted("https://me:hunter2@host/x"), "https://***@host/x");
        assert_eq!(redacted("{'password': 'correct-horse'}"), "{'password': '***'}");
        assert_eq!(redacted("Authorization: Bearer abcdef0123456789"), "Authorization: Bearer ***");
        assert_eq!(redacted("key is plain-looking"), "key is ***");
    }

    #[test]
    fn masks_a_secret_that_is_escaped_shortened_or_an_argument() {
        let mut redactor = Redactor::default();
        redactor.learn([("A_PASSWORD".into(), r#"one\two"three-four-five"#.into())]);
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
    fn leaves_ordinary_text_alone() {
        for text in ["true in /usr/local/bin", "token = next_token(stream)", "http://host:8080/a@b"]
        {
            assert_eq!(redacted(text), text);
        }
    }

    #[test]
    fn a_cut_never_exposes_part_of_a_token() {
        let text = format!("{} ghp_{} {}", "x".repeat(490), "Z".repeat(36), "y".repeat(5000));
        assert!(!redacted(&text).contains('Z'));
    }
}
