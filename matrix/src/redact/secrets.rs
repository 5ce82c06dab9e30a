//! The secret values that are known, and where they stand in a text.
//!
//! A suite may set a new one in every test, so neither adding one nor searching goes through all the others.

use std::collections::BTreeSet;
use std::ops::Bound::{Included, Unbounded};
use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};

const DOTS: &str = "...";
/// What pytest leaves of either end of a value that it shortens.
const SHORTEST_PART: usize = 5;
const LONGEST_PART: usize = 128;

#[derive(Clone, Debug, Default)]
pub(super) struct Secrets {
    all: BTreeSet<Vec<u8>>,
    reversed: BTreeSet<Vec<u8>>,
    /// Each has more than twice the secrets of the next, so there are few, and each secret is seldom built anew.
    searchers: Vec<(AhoCorasick, Vec<String>)>,
}

impl Secrets {
    pub(super) fn add(&mut self, mut new: Vec<String>) {
        new.retain(|secret| self.all.insert(secret.clone().into_bytes()));
        if new.is_empty() {
            return;
        }
        self.reversed.extend(new.iter().map(|secret| secret.bytes().rev().collect()));
        while let Some((_, last)) = self.searchers.pop_if(|(_, last)| last.len() <= 2 * new.len()) {
            new.extend(last);
        }
        let searcher = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&new);
        self.searchers.push((searcher.expect("an environment fits in an automaton"), new));
    }

    pub(super) fn whole_in<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> {
        let found = self.searchers.iter().flat_map(move |(searcher, _)| searcher.find_iter(text));
        found.map(|found| found.range())
    }

    /// pytest shortens a long value to `head...tail`.
    pub(super) fn shortened_in(&self, text: &str) -> Vec<Range<usize>> {
        let (mut spans, mut end) = (Vec::new(), 0);
        if self.all.is_empty() {
            return spans;
        }
        for piece in text.split(DOTS).map(str::as_bytes) {
            let start = end;
            end += piece.len();
            let reach = piece.len().min(LONGEST_PART);
            if start > 0 && reach >= SHORTEST_PART {
                let backwards: Vec<_> = piece[..reach].iter().rev().copied().collect();
                let tail = longest_start(&backwards, &self.reversed);
                spans.extend(tail.map(|length| start..text.ceil_char_boundary(start + length)));
            }
            if end < text.len() {
                let head = longest_start(&piece[piece.len() - reach..], &self.all);
                spans.extend(head.map(|length| text.floor_char_boundary(end - length)..end));
            }
            end += DOTS.len();
        }
        spans
    }
}

/// The length of the longest end of `text` with which one of `sorted` starts.
fn longest_start(text: &[u8], sorted: &BTreeSet<Vec<u8>>) -> Option<usize> {
    (SHORTEST_PART..=text.len()).rfind(|length| {
        let part = &text[text.len() - length..];
        let next = sorted.range::<[u8], _>((Included(part), Unbounded)).next();
        next.is_some_and(|next| next.starts_with(part))
    })
}
