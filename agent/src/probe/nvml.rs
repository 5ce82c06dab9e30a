//! The probe's step that asks NVML for what CUDA does not tell. Jetsons have little or none of it.
#![allow(unsafe_code)]

use gpumatrix_matrix::facts::{Device, Facts};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::{NvmlError, nvml_try};

use super::step::{Message, Stage, send_fact};

pub(super) fn survey() -> Result<(), String> {
    Stage::InitialisingNvml.enter();
    let nvml = open().map_err(|error| match error {
        NvmlError::LibloadingError(_) => "NVML is not installed".to_owned(),
        error => format!("NVML does not start: {error}"),
    })?;
    Stage::AskingNvml.enter();
    send_fact(
        "driver.version",
        nvml.sys_driver_version().map_err(|error| format!("NVML: {error}")),
    );
    let devices = (0..nvml.device_count().unwrap_or(0)).filter_map(|index| {
        let device = nvml.device_by_index(index).ok()?;
        let mut facts = Facts::default();
        facts.record("gpu.driver_model", driver_model(&nvml, &device));
        let mig = match device.mig_mode() {
            Err(NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_)) => Ok(false),
            mode => mode.map(|mode| mode.current == 1),
        };
        facts.record("gpu.mig", mig);
        Some(Device { index: index.cast_signed(), uuid: device.uuid().ok(), facts: facts.known })
    });
    Message::Devices(devices.collect()).send();
    // Shutting down takes time, and panics if the library lacks the function for it.
    std::mem::forget(nvml);
    Ok(())
}

fn open() -> Result<Nvml, NvmlError> {
    Nvml::init().or_else(|error| match std::env::var_os("ProgramW6432") {
        Some(programs) if matches!(error, NvmlError::LibloadingError(_)) => {
            let older_home =
                std::path::Path::new(&programs).join(r"NVIDIA Corporation\NVSMI\nvml.dll");
            Nvml::builder().lib_path(older_home.as_os_str()).init()
        }
        _ => Err(error),
    })
}

/// The wrapper's own method calls the first version of the function, which predates MCDM.
fn driver_model(nvml: &Nvml, device: &nvml_wrapper::Device) -> Result<&'static str, NvmlError> {
    let library = nvml.lib();
    let function =
        library.nvmlDeviceGetDriverModel_v2.as_ref().or(library.nvmlDeviceGetDriverModel.as_ref());
    let function = function.map_err(|_| NvmlError::FunctionNotFound)?;
    let (mut current, mut pending) = (0, 0);
    // SAFETY: the handle is of a live device, and both outputs are valid.
    nvml_try(unsafe { function(device.handle(), &raw mut current, &raw mut pending) })?;
    ["wddm", "tcc", "mcdm"]
        .get(current as usize)
        .copied()
        .ok_or(NvmlError::UnexpectedVariant(current))
}
