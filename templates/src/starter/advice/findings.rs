//! What the survey found, one line for each thing.

use gpumatrix_matrix::survey::{AdoptedJob, Adoption, Survey};
use gpumatrix_matrix::text::{counted, one_line, some_of};

use super::{MOST_NAMES, short};

pub struct DefaultBranch {
    pub name: String,
    /// The ref that says so. `None` where the branch is only assumed.
    pub source: Option<String>,
}

pub fn findings(survey: &Survey, branch: &DefaultBranch) -> String {
    let mut found = vec![match &branch.source {
        Some(source) => format!("default branch: {} (by {source})", branch.name),
        None => format!("default branch: {} (assumed: no remote's HEAD says so)", branch.name),
    }];
    for file in &survey.matrix_files {
        let tiers = if file.tiers.is_empty() {
            String::new()
        } else {
            format!(", under {}", some_of(&Vec::from_iter(&file.tiers), MOST_NAMES))
        };
        found.push(format!("matrix file: {} ({}{tiers})", file.path, counted(file.rows, "row")));
    }
    found.extend(survey.unread.iter().map(|cause| format!("passed over: {cause}")));
    match &survey.adoption {
        None => found.push("no workflow that seems to run tests".into()),
        Some(adoption) => found.extend(about_workflow(adoption)),
    }
    let lines = found.iter().map(|line| format!("  {}\n", one_line(line, 300)));
    format!("Found:\n{}", lines.collect::<String>())
}

fn about_workflow(Adoption { entry, jobs, gate, left_out, .. }: &Adoption) -> Vec<String> {
    let copies = if entry.has_copied_pull_requests {
        "; pull requests are pushed to pull-request/N"
    } else {
        ""
    };
    let mut found =
        vec![format!("test workflow: {} (on {}{copies})", entry.file, entry.events.join(", "))];
    found.extend(jobs.iter().map(about_job));
    if !left_out.is_empty() {
        found.push(format!(
            "left out, for other rows, no GPU label or `optional` in the name: {}",
            some_of(left_out, MOST_NAMES)
        ));
    }
    let aggregate = gate.as_ref().and_then(|gate| gate.aggregate.as_ref());
    found.extend(aggregate.map(|job| format!("job that sums up the others: `{job}`")));
    found
}

fn about_job(job: &AdoptedJob) -> String {
    let mut traits = Vec::new();
    if let Some(workflow) = &job.elsewhere {
        traits.push(format!("calls {workflow}"));
    }
    if let Some(image) = &job.container {
        traits.push(format!("container {}", one_line(image, 40)));
    }
    if !job.shells.is_empty() {
        traits.push(format!("shell {}", some_of(&Vec::from_iter(&job.shells), MOST_NAMES)));
    }
    if job.continue_on_error.is_some() {
        traits.push("continue-on-error".to_owned());
    }
    let line = format!("test job: `{}` in {}", job.id, short(&job.file));
    if traits.is_empty() { line } else { format!("{line} ({})", traits.join("; ")) }
}
