//! The NVRTC and nvJitLink that an interpreter would load: where to look, and the step that loads them.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::path::{Path, PathBuf};
use std::ptr;

use gpumatrix_matrix::facts::{Facts, catalog};
use libloading::Library;
use serde::{Deserialize, Serialize};

use super::python::Interpreter;
use super::step::{Message, Stage, send_fact};

/// The libraries to try, in order.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Candidates {
    nvrtc: Vec<PathBuf>,
    nvjitlink: Vec<PathBuf>,
}

impl Candidates {
    /// Follows cuda-pathfinder: wheels, then conda, then the system's loader, then the toolkit.
    pub(super) fn of(interpreter: &Interpreter, packages: &Facts) -> Self {
        let mut majors = [14, 13, 12, 11, 10];
        // With the wheels of two releases installed, the bindings load their own.
        let is_used = |major: &u32| {
            let bindings = packages.text(&catalog::package("cuda-bindings"));
            bindings.is_some_and(|version| version.starts_with(&format!("{major}.")))
                || packages.text(&catalog::package(&format!("cupy-cuda{major}x"))).is_some()
        };
        majors.sort_by_key(|major| !is_used(major));
        let search = |wheel: &str, file: fn(u32) -> String| {
            let under = |root: &Path, major| {
                let folders = [
                    "lib",
                    "lib64",
                    "bin",
                    "bin/x86_64",
                    "bin/x64",
                    "Library/bin",
                    "Library/bin/x64",
                ];
                folders
                    .map(|folder| root.join(folder).join(file(major)))
                    .into_iter()
                    .filter(|path| path.is_file())
            };
            let in_variables = |names: &[&str]| {
                let roots = names.iter().filter_map(|&name| interpreter.environment.get(name));
                roots
                    .flat_map(|root| majors.iter().flat_map(|&major| under(root.as_ref(), major)))
                    .collect::<Vec<_>>()
            };
            let sites: Vec<_> = interpreter
                .path
                .iter()
                .map(|site| site.join("nvidia"))
                .filter(|site| site.is_dir())
                .collect();
            let wheels = majors.iter().flat_map(|&major| {
                let roots = sites
                    .iter()
                    .flat_map(move |site| [site.join(format!("cu{major}")), site.join(wheel)]);
                roots.flat_map(move |root| under(&root, major))
            });
            let by_name = majors.iter().map(|&major| file(major).into());
            let usual = majors.iter().flat_map(|&major| under("/usr/local/cuda".as_ref(), major));
            let toolkit = in_variables(&["CUDA_PATH", "CUDA_HOME"]).into_iter().chain(usual);
            wheels.chain(in_variables(&["CONDA_PREFIX"])).chain(by_name).chain(toolkit).collect()
        };
        Self {
            nvrtc: search("cuda_nvrtc", nvrtc_file),
            nvjitlink: search("nvjitlink", nvjitlink_file),
        }
    }
}

fn nvrtc_file(major: u32) -> String {
    // All of CUDA 11 from 11.2 on shares one name, and 10.2 is the Jetson Nano's.
    let (windows, linux) = if major < 12 { (2, ".2") } else { (0, "") };
    if cfg!(windows) {
        format!("nvrtc64_{major}{windows}_0.dll")
    } else {
        format!("libnvrtc.so.{major}{linux}")
    }
}

fn nvjitlink_file(major: u32) -> String {
    if cfg!(windows) {
        format!("nvJitLink_{major}0_0.dll")
    } else {
        format!("libnvJitLink.so.{major}")
    }
}

pub(super) fn survey(candidates: &Candidates) {
    let _ = load("nvJitLink", &candidates.nvjitlink, "nvJitLinkVersion", "nvjitlink.version");
    if let Some(nvrtc) = load("NVRTC", &candidates.nvrtc, "nvrtcVersion", "nvrtc.version") {
        Stage::Compiling.enter();
        if let Some(ptx) = compile_empty_kernel(nvrtc) {
            Message::Ptx(ptx).send();
        }
    }
}

/// Loads the first candidate that loads, and reports its version as `fact`.
fn load(
    title: &str,
    candidates: &[PathBuf],
    version_function: &str,
    fact: &str,
) -> Option<&'static Library> {
    Stage::LoadingLibrary(title.into()).enter();
    // SAFETY: this is a child process of the probe, which exists to take such risks.
    let found = candidates
        .iter()
        .find_map(|path| Some((path, unsafe { Library::new(path.as_os_str()) }.ok()?)));
    let library = found.map(|(path, library)| {
        // On Windows NVRTC looks for its builtins by name, so they have to be in the current folder.
        let _ = path.parent().map(std::env::set_current_dir);
        &*Box::leak(Box::new(library))
    });
    let version = library
        .ok_or(format!("{title} is in no wheel, conda environment or toolkit of this interpreter"))
        .and_then(|library| {
            let (mut major, mut minor) = (0, 0);
            // SAFETY: both libraries declare their version function so.
            let status = unsafe {
                library
                    .get::<unsafe extern "C" fn(&mut i32, &mut i32) -> u32>(version_function)
                    .map(|version| version(&mut major, &mut minor))
            };
            if status.is_ok_and(|status| status == 0) {
                Ok(format!("{major}.{minor}"))
            } else {
                Err(format!("{title} does not tell its version"))
            }
        });
    send_fact(fact, version);
    library
}

fn compile_empty_kernel(nvrtc: &Library) -> Option<String> {
    type Program = *mut c_void;
    type Strings = *const *const c_char;
    let succeeded = |status: u32| (status == 0).then_some(());
    let (mut program, mut size) = (ptr::null_mut(), 0);
    // SAFETY: the signatures are those of nvrtc.h, and the buffer has the size that NVRTC asks for.
    let ptx = unsafe {
        let create = nvrtc.get::<unsafe extern "C" fn(
            &mut Program,
            *const c_char,
            *const c_char,
            i32,
            Strings,
            Strings,
        ) -> u32>("nvrtcCreateProgram");
        let compile =
            nvrtc.get::<unsafe extern "C" fn(Program, i32, Strings) -> u32>("nvrtcCompileProgram");
        let measure =
            nvrtc.get::<unsafe extern "C" fn(Program, &mut usize) -> u32>("nvrtcGetPTXSize");
        let fetch = nvrtc.get::<unsafe extern "C" fn(Program, *mut u8) -> u32>("nvrtcGetPTX");
        let source = c"extern \"C\" __global__ void probe() {}";
        succeeded(create.ok()?(
            &mut program,
            source.as_ptr(),
            c"probe.cu".as_ptr(),
            0,
            ptr::null(),
            ptr::null(),
        ))?;
        succeeded(compile.ok()?(program, 0, ptr::null()))?;
        succeeded(measure.ok()?(program, &mut size))?;
        let mut ptx = vec![0; size + 1];
        succeeded(fetch.ok()?(program, ptx.as_mut_ptr()))?;
        ptx
    };
    Some(CStr::from_bytes_until_nul(&ptx).ok()?.to_string_lossy().into_owned())
}
