//! Surveys the repository, writes the files that it lacks, and prints what is left to add by hand.
//!
//! A project with a test workflow keeps it, and gets a config. One without gets generated workflows too.
//! No file is ever changed.

mod repository;

use std::path::Path;

use gpumatrix_host::console::print_text;
use gpumatrix_host::files::{read_text, write_whole};
use gpumatrix_host::load;
use gpumatrix_matrix::config::{Config, Release};
use gpumatrix_matrix::survey::{Adoption, Repository, Survey};
use gpumatrix_matrix::verdict::Status;
use gpumatrix_templates::starter::advice::{self, Advice};
use gpumatrix_templates::starter::{File, Fit, RowCounts, Starter};
use miette::{IntoDiagnostic, WrapErr, miette};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder with the files of the release that jobs are to install [default: the config's]
    #[arg(long, value_name = "URL")]
    release: Option<Release>,
    /// Write whole workflows, even if the project has one that runs tests
    #[arg(long)]
    workflows: bool,
    /// Write the workflow that comments on forks' pull requests, after the project's own
    #[arg(long, conflicts_with = "workflows")]
    forks: bool,
}

pub(crate) fn execute(arguments: &Args) -> miette::Result<Status> {
    // From here on, every path is as the workflows and the config spell it.
    let root = repository::root(&std::env::current_dir().into_diagnostic()?);
    std::env::set_current_dir(&root).into_diagnostic()?;
    let branch = repository::default_branch(&root);
    let survey = Survey::of(&Repository {
        files: repository::files(&root),
        read_text,
        default_branch: branch.name.clone(),
    });
    print_text(&advice::findings(&survey, &branch))?;

    let kept_name = load::CONFIG_NAMES.into_iter().find(|name| is_there(name));
    let kept = kept_name.map(read_config).transpose()?;
    let kept_release = kept.as_ref().and_then(|config| config.release.as_ref());
    let release = arguments.release.as_ref().or(kept_release);
    let starter = Starter { config: kept_name.unwrap_or(load::CONFIG_NAMES[0]), release };
    let action = starter.action_files().map_err(|cause| miette!("{cause}"))?;

    let mut advice = Advice::default();
    if release.is_none() || kept.is_some() && kept_release != release {
        advice.set_release(&starter);
    }
    print_text(&format!("\nFiles in {}:\n", root.display()))?;
    match survey.adoption.as_ref().filter(|_| !arguments.workflows) {
        Some(adoption) => {
            if kept.as_ref().is_some_and(|config| config.rows.is_empty()) {
                advice.set_rows(&starter, adoption);
            }
            let mut suites = kept.iter().flat_map(|config| config.suites.values());
            let has_when = suites.any(|suite| suite.when.is_some());
            advice.adopt(&starter, adoption, &branch.name, has_when);
            write_for_adoption(&starter, adoption, arguments.forks, &mut advice)?;
        }
        None => write_workflows(&starter, &survey, &branch.name, &mut advice)?,
    }
    action.iter().try_for_each(write)?;
    print_text(&advice.text())?;
    Ok(Status::Passed)
}

fn write_for_adoption(
    starter: &Starter,
    adoption: &Adoption,
    wants_forks: bool,
    advice: &mut Advice,
) -> miette::Result<()> {
    write(&starter.config_with(&adoption.rows))?;
    if let Err(error) = load::config(Some(starter.config.as_ref()), ".".as_ref()) {
        advice.step(
            format!("The rows cannot be used as they are: {error}. `gpumatrix check` says more."),
            [],
        );
    }
    let forks = starter.forks_workflow(&adoption.entry.name, adoption.rows.tier.as_deref());
    if wants_forks {
        write(&forks)?;
        if adoption.rows.handed_over.is_some() || adoption.rows.are_unknown {
            advice.note_forks_lack_rows();
        }
    } else if adoption.entry.has_forks && !is_there(&forks.path) {
        advice.offer_forks_workflow();
    }
    Ok(())
}

fn write_workflows(
    starter: &Starter,
    survey: &Survey,
    default_branch: &str,
    advice: &mut Advice,
) -> miette::Result<()> {
    let matrix_file = survey.matrix_files.first();
    write(&starter.config_for_workflows(matrix_file))?;
    let config = read_config(starter.config)?;
    let rows_in = |tier| config.rows.iter().filter(|row| row.is_in_tier(tier)).count();
    let tier = Some("pull-request").filter(|tier| config.rows.is_empty() || rows_in(tier) > 0);
    let all = config.rows.len();
    let fit = Fit {
        default_branch,
        has_copied_pull_requests: survey.has_copied_pull_requests,
        // Only such a file says which rows are Linux's.
        container: survey
            .container
            .as_ref()
            .filter(|_| matrix_file.is_some_and(|file| file.has_nvidia_keys)),
        tier,
        rows: RowCounts {
            all,
            pull_request: tier.map_or(all, rows_in),
            nightly: rows_in("nightly"),
        },
    };
    let workflows = starter.workflows(&fit);
    workflows.iter().try_for_each(write)?;
    let is_earlier = |file: &File| {
        read_text(file.path.as_ref()).is_ok_and(|text| text.contains("GPUMATRIX_PACKAGE"))
    };
    if workflows.iter().any(is_earlier) {
        advice.note_earlier_workflows();
    }
    if fit.rows.nightly == 0 {
        print_text("  left out the nightly workflow: no row is in the tier `nightly`\n")?;
    }
    advice.finish_workflows(starter, config.rows.iter().any(|row| row.runs_on.is_empty()));
    Ok(())
}

fn read_config(name: &str) -> miette::Result<Config> {
    load::config(Some(name.as_ref()), ".".as_ref())
        .wrap_err_with(|| format!("mend {name}, and run `init` again"))
}

/// A link that leads nowhere is there too.
fn is_there(path: &str) -> bool {
    Path::new(path).symlink_metadata().is_ok()
}

fn write(File { path, contents }: &File) -> miette::Result<()> {
    if is_there(path) {
        return print_text(&format!("  kept  {path}\n"));
    }
    write_whole(path.as_ref(), |out| out.write_all(contents.as_bytes()))?;
    print_text(&format!("  wrote {path}\n"))
}
