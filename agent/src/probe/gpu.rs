//! The probe's step that asks the CUDA driver, and tries what attributes only advertise.

use std::path::PathBuf;

use cudarc::driver::sys::CUdevice_attribute as Attribute;
use cudarc::driver::sys::CUresult;
use gpumatrix_host::files::read_opening;
use gpumatrix_matrix::facts::{Device, Facts, Value, catalog};
use gpumatrix_matrix::ptx::Loads;

use super::cuda::{CudaError, Driver, fetch};
use super::ipc::Exporter;
use super::ptx;
use super::step::{Message, Stage, send_fact};

/// Well past the last attribute of CUDA 13.5, so that a newer driver's are recorded too.
const LAST_ATTRIBUTE: u32 = 255;

/// The facts that are one attribute each, with the CUDA release that brought the feature (12.0 is 12000).
///
/// An older driver does not know the attribute, and lacks the feature. The release is 0 where that does
/// not follow: GPUDirect RDMA is older than its attribute.
const FLAGS: &[(&str, Attribute, i32)] = &[
    ("gpu.integrated", Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED, 0),
    ("gpu.tma", Attribute::CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED, 12_000),
    ("gpu.cluster_launch", Attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, 11_080),
    ("gpu.cooperative_launch", Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, 9000),
    ("gpu.managed_memory", Attribute::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 0),
    ("gpu.concurrent_managed", Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 8000),
    ("gpu.mempool", Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 11_020),
    ("gpu.vmm", Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED, 10_020),
    ("gpu.rdma", Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, 0),
    ("gpu.multicast", Attribute::CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED, 12_010),
];

/// Finds the facts of the driver and the devices. `Err` says why no GPU can be used.
pub(super) fn survey() -> Result<(), String> {
    let driver = load()?;
    // Started first, so that the two processes initialise CUDA side by side.
    let mut exporter = Exporter::start();
    let cuda = fetch(|version| driver.version(version))
        .map(|version| format!("{}.{}", version / 1000, version % 1000 / 10));
    let count = count_devices(&driver);
    // A stub has a version too, but it is no driver's.
    if !count.is_err_and(|error| error.is(CUresult::CUDA_ERROR_STUB_LIBRARY)) {
        send_fact("driver.cuda", cuda.clone());
    }
    let count = working(count)?;

    Stage::ReadingAttributes.enter();
    let described: Vec<_> = (0..count).map(|index| describe(&driver, index, count)).collect();
    let first = described[0].1.clone();
    Message::Facts(first.clone()).send();
    let devices = (0..).zip(described).map(|(index, (uuid, facts))| Device {
        index,
        uuid,
        facts: facts.known,
    });
    Message::Devices(devices.collect()).send();

    Stage::CreatingContext.enter();
    let device = match exporter.enter_context(&driver) {
        Err(missing @ CudaError::Missing(_)) => {
            let mut facts = Facts::default();
            facts.explain_missing(
                catalog::names_in(catalog::FactGroup::Ipc).chain(["driver.ptx"]),
                &missing.to_string(),
            );
            Message::Facts(facts).send();
            return Ok(());
        }
        entered => entered.map_err(|error| error.to_string())?,
    };
    let search = ptx::VersionSearch::new(&driver, first.text("gpu.cc"));
    let listed = cuda.ok().and_then(|cuda| search.newest_listed(&cuda));
    exporter.try_each_kind(&driver, device, &first);
    // Last, because PTX that is too new has been seen to crash a process instead of being refused.
    if let Some(listed) = listed {
        search.look_beyond(listed);
    }
    Ok(())
}

/// `Err` says why the GPU no longer works. One that is only busy still does.
pub(super) fn check_health() -> Result<(), String> {
    let driver = load()?;
    working(count_devices(&driver))?;
    Stage::UsingGpu.enter();
    match driver
        .enter_context()
        .and_then(|_| driver.write(fetch(|memory| driver.allocate(memory, 8))?, 1))
    {
        Err(error @ CudaError::Returned(..)) if !error.is_busy() => Err(error.to_string()),
        _ => Ok(()),
    }
}

/// Sends an answer for each PTX file.
pub(super) fn load_files(files: &[PathBuf]) -> Result<(), String> {
    let driver = load()?;
    working(count_devices(&driver))?;
    Stage::CreatingContext.enter();
    driver.enter_context().map_err(|error| error.to_string())?;
    for file in files {
        Stage::LoadingFile.enter();
        let answer = match read_opening(file, u64::MAX) {
            Ok(text) => ptx::loads(&driver, &text),
            Err(error) => Loads::Unknown(error.to_string()),
        };
        Message::Loads(answer).send();
    }
    Ok(())
}

fn load() -> Result<Driver, String> {
    Stage::LoadingLibrary("the driver".into()).enter();
    Driver::load().inspect_err(|_| send_fact("gpu.count", Ok::<_, String>(0)))
}

fn count_devices(driver: &Driver) -> Result<i32, CudaError> {
    Stage::InitialisingCuda.enter();
    driver.init(0).and_then(|()| fetch(|count| driver.device_count(count)))
}

/// Sends the count, and passes it on if there is a device.
fn working(count: Result<i32, CudaError>) -> Result<i32, String> {
    let sees_none = count.is_err_and(|error| error.is(CUresult::CUDA_ERROR_NO_DEVICE));
    send_fact("gpu.count", if sees_none { Ok(0) } else { count });
    match count.map_err(|error| error.to_string())? {
        ..=0 => Err("the driver sees no GPU".into()),
        count => Ok(count),
    }
}

/// A device's UUID and facts.
fn describe(driver: &Driver, index: i32, count: i32) -> (Option<String>, Facts) {
    let device = fetch(|device| driver.device(device, index)).unwrap_or(index);
    let attribute = |number: u32| fetch(|value| driver.attribute(value, number, device));
    let mut facts = Facts::default();
    facts.record("gpu.name", driver.name(device));
    let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as u32);
    let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as u32);
    facts.record("gpu.cc", major.and_then(|major| Ok(format!("{major}.{}", minor?))));
    let gib =
        |bytes: usize| Value::Decimal((bytes as f64 / f64::from(1 << 30) * 100.0).round() / 100.0);
    facts.record("gpu.memory_gib", fetch(|bytes| driver.total_memory(bytes, device)).map(gib));
    let release = fetch(|version| driver.version(version));
    for &(name, flag, since) in FLAGS {
        let value = match attribute(flag as u32) {
            Ok(value) => Ok(value != 0),
            Err(_) if release.is_ok_and(|release| release < since) => Ok(false),
            Err(error) => {
                Err(format!("the driver does not tell attribute {}: {error}", flag as u32))
            }
        };
        facts.record(name, value);
    }
    let peers = (0..count).filter(|&other| other != index).map(|other| {
        let peer = fetch(|peer| driver.device(peer, other))?;
        fetch(|can| driver.can_access_peer(can, device, peer))
    });
    facts.record("gpu.p2p", peers.sum::<Result<i32, _>>().map(|reachable| reachable > 0));
    for number in 1..=LAST_ATTRIBUTE {
        if let Ok(value) = attribute(number) {
            facts.set(&catalog::attribute(number), value);
        }
    }
    (driver.uuid(device).ok(), facts)
}
