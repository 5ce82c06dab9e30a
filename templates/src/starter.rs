//! The files that `gpumatrix init` writes.

const CONFIG: &str = include_str!("../starter/gpumatrix.yml");
const WORKFLOWS: [(&str, &str); 5] = [
    ("gpumatrix.yml", include_str!("../starter/pull-request.yml")),
    ("gpumatrix-forks.yml", include_str!("../starter/forks.yml")),
    ("gpumatrix-bot.yml", include_str!("../starter/bot.yml")),
    ("gpumatrix-dispatch.yml", include_str!("../starter/dispatch.yml")),
    ("gpumatrix-nightly.yml", include_str!("../starter/nightly.yml")),
];

/// Each file's path and contents. The rows are those of `matrix_file`, if the project has one.
pub fn files(matrix_file: Option<&str>) -> Vec<(String, String)> {
    let config = match (matrix_file, CONFIG.find("suites:")) {
        (Some(file), Some(rest)) => {
            let label = "{FLAVOR|platform}-{ARCH}-gpu-{GPU}-{DRIVER}-{GPU_COUNT}";
            format!("rows:\n  file: {file}\n  runs_on: \"{label}\"\n\n{}", &CONFIG[rest..])
        }
        _ => CONFIG.to_owned(),
    };
    let workflows = WORKFLOWS
        .map(|(name, contents)| (format!(".github/workflows/{name}"), contents.to_owned()));
    std::iter::once(("gpumatrix.yml".to_owned(), config)).chain(workflows).collect()
}
