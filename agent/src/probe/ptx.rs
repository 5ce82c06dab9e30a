//! Which PTX the driver loads, found out by loading some. It needs a current context.

use std::ffi::CString;

use cudarc::driver::sys::CUresult;
use gpumatrix_matrix::facts::Value;
use gpumatrix_matrix::ptx::{Isa, Loads};
use gpumatrix_matrix::version;

use super::cuda::{CudaError, Driver};
use super::step::{Stage, send_fact};

/// Drivers before 11.1 have no code of their own for a version that is too new.
const TOO_NEW: [CUresult; 2] =
    [CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION, CUresult::CUDA_ERROR_INVALID_PTX];
const NO_COMPILER: [CUresult; 2] =
    [CUresult::CUDA_ERROR_JIT_COMPILER_NOT_FOUND, CUresult::CUDA_ERROR_JIT_COMPILATION_DISABLED];
const UNFIT: [CUresult; 5] = [
    CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU,
    CUresult::CUDA_ERROR_INVALID_IMAGE,
    CUresult::CUDA_ERROR_INVALID_SOURCE,
    CUresult::CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND,
    CUresult::CUDA_ERROR_NOT_SUPPORTED,
];

/// Loads `ptx`. An error that is not about the PTX, such as a full GPU, says nothing either way.
pub(super) fn loads(driver: &Driver, ptx: &str) -> Loads {
    match load(driver, ptx) {
        Ok(()) => Loads::Yes,
        Err(error)
            if error.is_any(&TOO_NEW) || error.is_any(&NO_COMPILER) || error.is_any(&UNFIT) =>
        {
            Loads::No(error.to_string())
        }
        Err(error) => Loads::Unknown(error.to_string()),
    }
}

fn load(driver: &Driver, ptx: &str) -> Result<(), CudaError> {
    driver.load_ptx(&CString::new(ptx.split('\0').next().unwrap_or_default()).unwrap_or_default())
}

/// The search for `driver.ptx`, with an empty kernel.
pub(super) struct VersionSearch<'a> {
    driver: &'a Driver,
    target: &'static str,
}

impl<'a> VersionSearch<'a> {
    pub(super) fn new(driver: &'a Driver, compute_capability: Option<&str>) -> Self {
        let against_turing = compute_capability.and_then(|cc| version::compare(cc, "7.5"));
        let is_turing_or_later = against_turing.is_some_and(std::cmp::Ordering::is_ge);
        Self { driver, target: if is_turing_or_later { "sm_75" } else { "sm_50" } }
    }

    fn load(&self, isa: Isa) -> Result<(), CudaError> {
        Stage::LoadingPtx(isa.to_string()).enter();
        let kernel = ".address_size 64\n.visible .entry probe() { ret; }";
        load(self.driver, &format!(".version {isa}\n.target {}\n{kernel}\n", self.target))
    }

    /// Works down from the version that a driver of release `cuda` should load, and sends the fact.
    pub(super) fn newest_listed(&self, cuda: &str) -> Option<Isa> {
        for isa in Isa::up_to_cuda(cuda) {
            match self.load(isa) {
                Ok(()) => {
                    send_version(isa);
                    return Some(isa);
                }
                Err(error) if error.is_any(&TOO_NEW) => {}
                Err(error) => {
                    let has_no_compiler = error.is_any(&NO_COMPILER);
                    send_fact(
                        "driver.ptx",
                        if has_no_compiler { Ok(Value::Absent) } else { Err(error) },
                    );
                    return None;
                }
            }
        }
        // The fault is then with our kernel or its target, and other PTX may well load.
        send_fact(
            "driver.ptx",
            Err::<Value, _>("the driver took the probe's kernel in no version"),
        );
        None
    }

    /// Works up from `listed`, for a driver that is newer than our table, and sends the fact again.
    pub(super) fn look_beyond(&self, listed: Isa) {
        let mut newest = listed;
        while let Some(next) = newest.successors().into_iter().find(|&next| self.load(next).is_ok())
        {
            // With a driver that takes any version, this would go on for ever.
            if Isa::parse("99.0").is_none_or(|nonsense| self.load(nonsense).is_ok()) {
                return;
            }
            newest = next;
            send_version(newest);
        }
    }
}

fn send_version(isa: Isa) {
    send_fact("driver.ptx", Ok::<_, CudaError>(isa.to_string()));
}
