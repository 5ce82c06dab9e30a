//! `check`: every mistake in the config that shows without any hardware.

use gpumatrix_host::console::print_text;
use gpumatrix_matrix::config::PartialConfig;
use gpumatrix_matrix::diagnostic::InputError;
use gpumatrix_matrix::lint;
use gpumatrix_matrix::text::counted;
use gpumatrix_matrix::verdict::Status;
use miette::bail;

pub(crate) fn execute(PartialConfig { config, mistakes }: PartialConfig) -> miette::Result<Status> {
    let Some(path) = &config.path else {
        bail!(help = "`gpumatrix init` writes one", "there is no gpumatrix.yml here or above")
    };
    let lints = lint::check(&config);
    for lint in &lints {
        print_text(&format!(
            "{}: {}\n",
            if lint.is_error { "error" } else { "note" },
            lint.message
        ))?;
    }
    let templates = config.templates.as_ref().and_then(|_| super::templates(&config).err());
    InputError::join(mistakes.into_iter().chain(templates.map(InputError::from)))?;
    match lints.iter().filter(|lint| lint.is_error).count() {
        0 => {
            let [rows, suites, rules] = [
                (config.rows.len(), "row"),
                (config.suites.len(), "suite"),
                (config.rules.len(), "rule"),
            ]
            .map(|(count, noun)| counted(count, noun));
            print_text(&format!("{} is fine: {rows}, {suites}, {rules}\n", path.display()))
                .map(|()| Status::Passed)
        }
        errors => bail!("{} has {}", path.display(), counted(errors, "error")),
    }
}
