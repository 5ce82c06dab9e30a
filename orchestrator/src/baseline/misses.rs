//! Where to look for the budgeted runs that may have spared a full run's new failures.
//!
//! They are those of the same pull request, or else of the pull requests that were merged since the baseline.
//! What is found is only a note, so the search is short, and an error in it changes no result.

use gpumatrix_host::console::say;
use gpumatrix_host::origin::copied_pull_request;
use gpumatrix_matrix::compare::Misses;
use gpumatrix_matrix::matrix::Matrix;

use super::ancestry::Ancestry;
use crate::github::{ApiError, GitHub};
use crate::history::Store;

const MOST_OPENED: usize = 10;
const MOST_COMMITS: usize = 5;
const MOST_PAGES: usize = 3;

pub(crate) fn note_from_given(given: &Matrix, matrix: &mut Matrix) {
    if let Some(mut misses) = Misses::of(matrix) {
        misses.add(given);
        misses.note_in(matrix);
    }
}

/// A store does not know what was merged, so any run since the baseline stands in.
pub(crate) async fn note_from_store(store: &Store, matrix: &mut Matrix) {
    let Some(mut misses) = Misses::of(matrix) else { return };
    let Ok(mut stored) = store.list().await.map_err(say) else { return };
    let pull = matrix.origin.pull_request;
    let baselines = matrix.changes.iter().flat_map(|changes| &changes.baselines);
    let since = baselines.map(|baseline| baseline.origin.time).min().unwrap_or(0);
    stored.retain(|it| {
        let is_related = if pull.is_some() { it.pull_request == pull } else { it.time > since };
        is_related && it.time < matrix.origin.time
    });
    stored.truncate(MOST_OPENED);
    store.read(&stored, |earlier| misses.add(&earlier)).await;
    misses.note_in(matrix);
}

pub(crate) async fn note_from_artifacts(github: &GitHub, name: &str, matrix: &mut Matrix) {
    let Some(mut misses) = Misses::of(matrix) else { return };
    if let Err(error) = search_artifacts(github, name, matrix, &mut misses).await {
        say(format_args!("whether a budget had spared the new failures is not known: {error}"));
    }
    misses.note_in(matrix);
}

async fn search_artifacts(
    github: &GitHub,
    name: &str,
    matrix: &Matrix,
    misses: &mut Misses,
) -> Result<(), ApiError> {
    let pulls = match matrix.origin.pull_request.zip(matrix.origin.branch.clone()) {
        Some(own) => vec![own],
        None => merged_since_baseline(github, matrix).await?,
    };
    let mut listing = github.list_artifacts("actions", name);
    // Of each pull request, the latest run with a budget is the one that let it pass.
    let (mut open, mut opened) = (pulls, 0);
    for _ in 0..MOST_PAGES {
        if open.is_empty() {
            break;
        }
        for artifact in listing.next_page().await? {
            let Some(branch) = artifact.branch() else { continue };
            let is_its = |(number, own): &(u64, String)| {
                own == branch || copied_pull_request(branch) == Some(*number)
            };
            let Some(pull) = open.iter().position(is_its) else { continue };
            if opened == MOST_OPENED {
                return Ok(());
            }
            opened += 1;
            let earlier = github.matrix_in(&artifact).await?;
            // Forks can have branches of the same name.
            if earlier.origin.pull_request == Some(open[pull].0) && earlier.allotment.is_some() {
                misses.add(&earlier);
                open.swap_remove(pull);
            }
        }
    }
    Ok(())
}

/// The number and branch of each.
async fn merged_since_baseline(
    github: &GitHub,
    matrix: &Matrix,
) -> Result<Vec<(u64, String)>, ApiError> {
    let mut pulls = Vec::new();
    let Some(mut ancestry) =
        Ancestry::of(Some(github), matrix.origin.commit.as_deref(), None).await
    else {
        return Ok(pulls);
    };
    let baseline =
        matrix.changes.as_ref().and_then(|it| it.baselines.last()?.origin.commit.as_ref());
    for position in 0..MOST_COMMITS {
        let Some(commit) = ancestry.get(position).await?.filter(|it| Some(&it.sha) != baseline)
        else {
            break;
        };
        for pull in github.pull_requests_with(&commit.sha).await? {
            if !pulls.iter().any(|&(number, _)| number == pull.number) {
                pulls.push((pull.number, pull.head.branch));
            }
        }
    }
    Ok(pulls)
}
