//! The rules, for a plain pytest that has opted in. The plugin asks on our input, and nothing is recorded.

use gpumatrix_host::console::print_text;
use gpumatrix_host::environment::variable;
use gpumatrix_host::load;
use gpumatrix_host::origin::repository_root;
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::rule::{Effect, RuleSet};
use gpumatrix_matrix::verdict::Status;
use miette::{IntoDiagnostic, bail};
use serde::Deserialize;
use serde_json::json;

use super::naming::Namer;
use super::outcome::observation;
use super::protocol::{Environment, Listing, PhaseReport};
use crate::probe;

/// The first line. Answer: for each test, its skip's reason, and its xfail's reason and strictness.
#[derive(Deserialize)]
struct Opening {
    #[serde(flatten)]
    place: Environment,
    listing: Listing,
}

/// Each further line: a test's position, and how it failed. Answer: the excuse, or null.
type Question = (usize, PhaseReport);

pub(crate) async fn advise(config: &Config) -> miette::Result<Status> {
    let mut lines = std::io::stdin().lines().map_while(Result::ok);
    let Opening { place, listing } =
        serde_json::from_str(&lines.next().unwrap_or_default()).into_diagnostic()?;
    let chosen = variable("GPUMATRIX_ROW");
    let row = load::row(config, chosen.as_deref().unwrap_or("local"))?;
    if let Some(slip) = chosen.and_then(|_| config.slip_in_row(&row.id)) {
        bail!("GPUMATRIX_ROW: {slip}");
    }
    let facts = probe::for_row(&row, row.declared.clone(), config).await.sheet.facts;
    let mut all = place.interpreter.survey().await.on(&facts, &config.mentioned_facts());
    all.overlay(&facts);

    let rules = RuleSet::new(config.rules.clone());
    let in_force: Vec<_> =
        config.rules.iter().map(|rule| rule.is_in_force(config.default_suite(), &all)).collect();
    let mut namer = Namer::new(&repository_root(&place.rootdir, config), &place);
    let tests = namer.items(listing).into_diagnostic()?;
    let expected: Vec<_> = (tests.iter())
        .map(|test| {
            rules.expectation(&rules.naming(&test.id), &in_force, |marker| {
                test.markers.iter().any(|own| **own == *marker)
            })
        })
        .collect();
    let orders = expected.iter().map(|expected| {
        let xfail = expected.xfail().map(|(_, rule)| {
            (rule.explanation(), matches!(rule.effect, Effect::Xfail { strict: true, .. }))
        });
        (expected.skip().map(|(_, rule)| rule.explanation()), xfail)
    });
    print_text(&format!("{}\n", json!(orders.collect::<Vec<_>>())))?;

    for line in lines {
        let (test, phase): Question = serde_json::from_str(&line).into_diagnostic()?;
        let seen = observation(phase, &mut namer);
        let excuse = seen.failures.first().and_then(|failure| expected.get(test)?.excuse(failure));
        print_text(&format!("{}\n", json!(excuse.map(|(_, rule)| rule.explanation()))))?;
    }
    Ok(Status::Passed)
}
