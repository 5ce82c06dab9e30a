use std::path::PathBuf;

use gpumatrix_agent::run::{JobArgs, summary};
use gpumatrix_host::files::read_start;
use gpumatrix_host::reports::own_matrix;
use gpumatrix_host::{environment, origin, reports};
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::junit;
use gpumatrix_matrix::report::{Closing, Header, Record, SessionInfo, Source};
use gpumatrix_matrix::verdict::Status;

#[derive(clap::Args)]
#[command(mut_arg("row", |row| row.default_value(None).required(true)))]
pub(crate) struct Args {
    #[command(flatten)]
    job: JobArgs,
    #[arg(required = true, value_name = "JUNIT")]
    files: Vec<PathBuf>,
}

pub(crate) fn execute(Args { job, files }: &Args, config: &Config) -> miette::Result<Status> {
    let row = job.row(config)?;
    let declared = job.declared(&row)?;
    files.iter().try_for_each(|file| read_start(file, 1).map(drop))?;
    let source = if declared.is_some() { Source::Declared } else { Source::Unverified };
    let mut machine = declared.unwrap_or_default();
    machine.overlay(&row.facts());
    let header = Header {
        attempt: job.attempt,
        epoch: config.suites.get(job.suite(config)).map_or(0, |suite| suite.epoch),
        skipped_suites: config.skipped_suites(&machine),
        source,
        origin: origin::detect(".".as_ref()),
        machine,
        expect: row.expect,
        rules: config.rules.clone(),
        ..Header::bare(row.id, job.suite(config).to_owned())
    };
    let mut report = reports::create(&job.output, header, environment::redactor(config))?;
    for file in files {
        junit::import(
            file,
            std::fs::File::open(file),
            SessionInfo::imported(".".into(), Vec::new()),
            &mut report,
        );
    }
    report.write(Record::End(Closing::default()));
    report.flush();
    report.error().map_or(Ok(()), Err)?;
    let matrix = own_matrix(report.path())?;
    summary::print(&matrix, report.path(), false);
    Ok(matrix.status())
}
