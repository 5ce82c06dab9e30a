//! The machines that the stand-in driver poses as.
//!
//! Names, memory and compute capability follow public dumps. The rest is synthetic.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::{Project, REPOSITORY};

/// The `STAND_IN_*` settings that differ from an H100's, and the folders of libraries to load.
pub(crate) struct Machine(
    pub(crate) &'static [(&'static str, &'static str)],
    pub(crate) &'static [&'static str],
);

const H100_SETTINGS: &[(&str, &str)] = &[
    ("NAME", "NVIDIA H100 80GB HBM3"),
    ("COUNT", "1"),
    ("MIB", "81079"),
    ("CUDA", "13000"),
    ("DRIVER", "580.65.06"),
    ("PTX", "900"),
    ("LAST_ATTRIBUTE", "148"),
    ("ATTRIBUTES", " 75=9 83=1 89=1 95=1 102=1 115=1 116=1 120=1 127=1"),
];
const TURING: (&str, &str) = ("ATTRIBUTES", " 75=7 76=5 83=1 95=1 102=1 115=1");

pub(crate) const H100: Machine = Machine(&[], &["current"]);
pub(crate) const GH200: Machine = Machine(
    &[
        ("NAME", "NVIDIA GH200 480GB"),
        ("MIB", "97280"),
        ("CUDA", "12020"),
        ("PTX", "802"),
        ("DRIVER", "535.54.03"),
    ],
    &["current"],
);
pub(crate) const T4_PAIR: Machine = Machine(
    &[
        ("NAME", "Tesla T4"),
        ("COUNT", "2"),
        ("MIB", "14918"),
        ("CUDA", "12040"),
        ("PTX", "804"),
        TURING,
    ],
    &["current"],
);
pub(crate) const NANO: Machine = Machine(
    &[
        ("NAME", "NVIDIA Tegra X1"),
        ("MIB", "3963"),
        ("CUDA", "10020"),
        ("PTX", "605"),
        ("LAST_ATTRIBUTE", "105"),
        ("ATTRIBUTES", " 75=5 76=3 18=1 83=1"),
        ("FAIL", " cuIpcOpenMemHandle=801 cuIpcGetEventHandle=801"),
    ],
    &["old"],
);
pub(crate) const ORIN: Machine = Machine(
    &[
        ("NAME", "Orin"),
        ("MIB", "15657"),
        ("CUDA", "12060"),
        ("PTX", "805"),
        ("DRIVER", "540.4.0"),
        ("ATTRIBUTES", " 75=8 76=7 18=1 83=1 95=1 102=1 115=1"),
        ("FAIL", " cuIpcGetMemHandle=801 cuMemPoolCreate=1"),
    ],
    &["current"],
);
pub(crate) const WSL: Machine = Machine(
    &[
        ("NAME", "NVIDIA GeForce RTX 2080"),
        ("DRIVER", "581.15"),
        ("MODELS", "0"),
        ("FAIL", " cuMemPoolCreate=1"),
        TURING,
    ],
    &["current", "wsl"],
);
pub(crate) const OLD_DRIVER: Machine = Machine(
    &[
        ("NAME", "Tesla T4"),
        ("CUDA", "11040"),
        ("PTX", "704"),
        ("DRIVER", "470.42.01"),
        ("LAST_ATTRIBUTE", "119"),
        TURING,
    ],
    &["current"],
);

/// Where the libraries are. Under wine and qemu they have been built beforehand.
pub(crate) static LIBRARIES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    if let Some(built) = std::env::var_os("GPUMATRIX_TEST_STAND_INS") {
        return std::env::split_paths(&built).collect();
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stand-ins");
    let built = Command::new("sh")
        .arg(format!("{REPOSITORY}/scripts/build-stand-ins"))
        .arg(&folder)
        .status();
    assert!(built.unwrap().success(), "the stand-in drivers need a C compiler");
    vec![folder]
});

impl Project {
    pub(crate) fn pose_as(&mut self, Machine(settings, folders): &Machine) -> &mut Self {
        for (name, value) in H100_SETTINGS.iter().chain(*settings) {
            self.env(&format!("STAND_IN_{name}"), value);
        }
        let mut search: Vec<_> = LIBRARIES
            .iter()
            .flat_map(|root| folders.iter().map(|folder| root.join(folder)))
            .collect();
        let variable = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };
        let existing = self.variables.get(variable).cloned().flatten().filter(|_| cfg!(windows));
        search.extend(existing.iter().flat_map(std::env::split_paths));
        let (memory, lost) = (self.path(""), self.path("lost"));
        self.env(variable, std::env::join_paths(search).unwrap())
            .env("STAND_IN_MEMORY", memory)
            .env("STAND_IN_LOST", lost)
    }
}
