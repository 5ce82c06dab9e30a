//! `explain`, with the rows that tell the same story joined.

use std::fmt::{self, Display, Write};

use gpumatrix_matrix::audit::{Explanation, Flip, RowStory};
use gpumatrix_matrix::report::Origin;
use gpumatrix_matrix::text::{counted, one_line, some_of};
use indexmap::IndexMap;
use serde::Serialize;

use crate::text::after;
use crate::view::{Few, Limits, line, short_commit};

#[derive(Serialize)]
pub(crate) struct ExplanationView {
    suite: String,
    test: String,
    stories: Few<StoryView>,
}

#[derive(Serialize)]
struct StoryView {
    rows: Few<String>,
    #[serde(flatten)]
    story: Story,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
struct Story {
    /// The verdict.
    prose: String,
    reason: String,
    location: Option<String>,
    budget: Option<String>,
    rules: Vec<String>,
    latest: String,
    history: String,
    flip: Option<String>,
}

pub(crate) fn views(
    explanations: &[Explanation],
    total: usize,
    now: u64,
    limits: Limits,
) -> Few<ExplanationView> {
    let few = Few::of(explanations, limits.items, |explanation| {
        let mut alike = IndexMap::<_, Vec<&str>>::new();
        for row in &explanation.rows {
            alike.entry(story(row, now)).or_default().push(&row.row);
        }
        let stories = Few::of(alike, limits.rows, |(story, rows)| StoryView {
            rows: Few::of(rows, limits.rows, line),
            story,
        });
        ExplanationView { suite: line(&explanation.suite), test: line(&explanation.test), stories }
    });
    Few { more: total - few.shown.len(), total, ..few }
}

fn story(row: &RowStory, now: u64) -> Story {
    let spells: Vec<_> = row
        .history
        .chunk_by(PartialEq::eq)
        .map(|spell| format!("{} ×{}", spell[0].words(), spell.len()))
        .collect();
    Story {
        prose: row.verdict.words(),
        reason: line(&row.reason),
        location: row.location.as_deref().map(line),
        budget: row.budget.clone(),
        rules: row.rules.iter().take(10).map(|rule| one_line(rule, 600)).collect(),
        latest: describe(&row.origin, now),
        history: spells[spells.len().saturating_sub(12)..].join(", then "),
        flip: row.flip.as_ref().map(|flip| one_line(&describe_flip(flip, now), 900)),
    }
}

fn describe_flip(Flip { from, last_before, first_after, drift }: &Flip, now: u64) -> String {
    let facts: Vec<_> = drift
        .iter()
        .map(|drift| format!("{} {} → {}", drift.fact, drift.before, drift.after))
        .collect();
    let code = match &last_before.commit {
        commit if *commit == first_after.commit => "the same commit".to_owned(),
        commit => commit.as_deref().map_or("an earlier run".into(), short_commit),
    };
    format!(
        "{} on {code}, and flipped at {}{}",
        from.words(),
        describe(first_after, now),
        after("; meanwhile ", Some(&some_of(&facts, 8)))
    )
}

/// A run's commit, age and origin: `1a2b3c4d5e (3 days ago, pull request 7)`.
pub(crate) fn describe(origin: &Origin, now: u64) -> String {
    let age = match now.saturating_sub(origin.time) / 3_600_000 {
        0 => "within the hour".to_owned(),
        hours @ ..48 => format!("{} ago", counted(hours as usize, "hour")),
        hours => format!("{} ago", counted(hours as usize / 24, "day")),
    };
    let branch = origin
        .pull_request
        .map(|number| format!("pull request {number}"))
        .or(origin.branch.clone());
    let event =
        origin.event.clone().filter(|event| ["schedule", "sweep"].contains(&event.as_str()));
    let parts: Vec<_> = [Some(age), branch, event, origin.outside_ci.then(|| "outside CI".into())]
        .into_iter()
        .flatten()
        .collect();
    line(&format!(
        "{} ({})",
        origin.commit.as_deref().map_or("an unknown commit".into(), short_commit),
        parts.join(", ")
    ))
}

impl Display for ExplanationView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} (suite {})", self.test, self.suite)?;
        for StoryView { rows, story } in &self.stories.shown {
            let reason = after(": ", Some(&story.reason));
            let location = after(" at ", story.location.as_deref());
            writeln!(f, "  {rows}")?;
            writeln!(f, "    {}{reason}{location}", story.prose)?;
            if let Some(budget) = &story.budget {
                writeln!(f, "    budget: {budget}")?;
            }
            for rule in &story.rules {
                writeln!(f, "    rule: {rule}")?;
            }
            writeln!(f, "    latest: {}", story.latest)?;
            if !story.history.is_empty() {
                writeln!(f, "    history: {}", story.history)?;
            }
            if let Some(flip) = &story.flip {
                writeln!(f, "    before: {flip}")?;
            }
        }
        Ok(())
    }
}

/// `total` is how many tests matched, of which `explanations` are the first.
pub fn text(explanations: &[Explanation], total: usize, now: u64) -> String {
    let views = views(explanations, total, now, Limits { rows: usize::MAX, ..Limits::LEVELS[0] });
    let mut text: String = views.shown.iter().map(ExplanationView::to_string).collect();
    if views.more > 0 {
        let _ = writeln!(text, "and {} that match too", counted(views.more, "test"));
    }
    text
}
