use std::path::Path;

use gpumatrix_host::console::print_text;
use gpumatrix_host::files::write_whole;
use gpumatrix_host::load;
use gpumatrix_matrix::verdict::Status;
use gpumatrix_templates::starter;

/// Where cuda-python and numba-cuda keep theirs.
const USUAL_MATRIX_FILE: &str = "ci/test-matrix.yml";

pub(crate) fn execute() -> miette::Result<Status> {
    let matrix_file = Some(USUAL_MATRIX_FILE).filter(|file| Path::new(file).is_file());
    for (path, contents) in starter::files(matrix_file) {
        // The config is written first.
        let has_no_nights = || {
            load::config(None, ".".as_ref())
                .is_ok_and(|config| config.plan(Some("nightly")).is_err())
        };
        if path.ends_with("nightly.yml") && has_no_nights() {
            print_text(&format!("left out {path}: no row is in the tier `nightly`\n"))?;
            continue;
        }
        let is_there = Path::new(&path).exists();
        if !is_there {
            write_whole(path.as_ref(), |out| out.write_all(contents.as_bytes()))?;
        }
        print_text(&format!("{} {path}\n", if is_there { "kept " } else { "wrote" }))?;
    }
    print_text(
        "Next: name your runners and suites in gpumatrix.yml, and add your build steps to the workflows.\n",
    )?;
    Ok(Status::Passed)
}
