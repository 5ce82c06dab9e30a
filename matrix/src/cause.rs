//! Groups failures by what went wrong, across tests and rows.
//!
//! Two failures have one cause if they have the same verdict and the same [`signature`]:
//! `OOM: 12 bytes` and `OOM: 4096 bytes` do, `CUDA error 2` and `CUDA error 700` do not.

use indexmap::IndexMap;

use crate::headline::signature;
use crate::matrix::Entry;
use crate::verdict::Verdict;

/// Failures that say the same thing, apart from numbers, addresses and lists.
#[derive(Debug)]
pub struct Cause<'a> {
    pub verdict: Verdict,
    /// Test by test. Never empty.
    pub entries: Vec<Entry<'a>>,
}

impl<'a> Cause<'a> {
    /// The entries of each test.
    pub fn tests(&self) -> impl Iterator<Item = &[Entry<'a>]> {
        self.entries.chunk_by(|a, b| std::ptr::eq(a.test, b.test))
    }
}

/// Groups `entries`, which come test by test. The most widespread cause is first.
pub fn group<'a>(entries: impl IntoIterator<Item = Entry<'a>>) -> Vec<Cause<'a>> {
    // A signature is slow to make, and many failures have the very same message.
    let mut cause_of_message = foldhash::HashMap::default();
    let mut causes = IndexMap::<_, Vec<_>>::new();
    for entry in entries {
        let (verdict, failure) = (entry.result.verdict(), entry.result.failure());
        let message = failure.map(|failure| failure.message.as_str());
        let index = *cause_of_message.entry((verdict, message)).or_insert_with(|| {
            let cause = causes.entry((verdict, failure.map(signature)));
            let index = cause.index();
            cause.or_default();
            index
        });
        causes[index].push(entry);
    }
    let mut causes: Vec<_> =
        causes.into_iter().map(|((verdict, _), entries)| Cause { verdict, entries }).collect();
    causes.sort_by_key(|cause| {
        std::cmp::Reverse((cause.verdict > Verdict::Failed, cause.entries.len()))
    });
    causes
}
