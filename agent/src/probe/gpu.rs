//! The probe's step that asks the CUDA driver, and tries what attributes only advertise.

use std::ffi::CString;
use std::path::PathBuf;

use cudarc::driver::sys::CUdevice_attribute as Attribute;
use cudarc::driver::sys::CUresult;
use gpumatrix_host::files::read_opening;
use gpumatrix_matrix::facts::{Device, Facts, Value, catalog};
use gpumatrix_matrix::ptx::Isa;

use super::cuda::{CudaError, Driver, fetch};
use super::ipc::Exporter;
use super::step::Finding;

/// Well past the last attribute of CUDA 13.5, so that a newer driver's are recorded too.
const LAST_ATTRIBUTE: u32 = 255;

const FLAGS: &[(&str, Attribute)] = &[
    ("gpu.integrated", Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED),
    ("gpu.tma", Attribute::CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED),
    ("gpu.cluster_launch", Attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH),
    ("gpu.cooperative_launch", Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH),
    ("gpu.managed_memory", Attribute::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY),
    ("gpu.concurrent_managed", Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS),
    ("gpu.mempool", Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED),
    ("gpu.vmm", Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED),
    ("gpu.rdma", Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED),
    ("gpu.multicast", Attribute::CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED),
];

fn report(name: &str, finding: Result<impl Into<Value>, impl std::fmt::Display>) {
    let mut facts = Facts::default();
    facts.record(name, finding);
    Finding::Facts(facts).report();
}

pub(super) fn survey() -> Result<(), String> {
    let driver = load()?;
    // Started first, so that the two processes initialise CUDA side by side.
    let mut exporter = Exporter::start();
    let cuda = fetch(|version| driver.version(version))
        .map(|version| format!("{}.{}", version / 1000, version % 1000 / 10));
    let count = count_devices(&driver);
    // A stub has a version too, but it is no driver's.
    if !count.is_err_and(|error| error.is(CUresult::CUDA_ERROR_STUB_LIBRARY)) {
        report("driver.cuda", cuda.clone());
    }
    let count = working(count)?;

    Finding::doing("reading the devices' attributes");
    let described: Vec<_> = (0..count).map(|index| describe(&driver, index, count)).collect();
    let target = described[0].1.text("gpu.cc").map(str::to_owned);
    Finding::Facts(described[0].1.clone()).report();
    let devices = (0..).zip(described).map(|(index, (uuid, facts))| Device {
        index,
        uuid,
        facts: facts.known,
    });
    Finding::Devices(devices.collect()).report();

    Finding::doing("creating a context");
    let device = match driver.enter_context() {
        Err(missing @ CudaError::Missing(_)) => {
            let mut facts = Facts::default();
            facts.explain_missing(
                catalog::names_in(catalog::FactGroup::Ipc).chain(["driver.ptx"]),
                &missing.to_string(),
            );
            Finding::Facts(facts).report();
            return Ok(());
        }
        entered => entered.map_err(|error| error.to_string())?,
    };
    let ptx = PtxTrial { driver: &driver, compute_capability: target };
    let newest = cuda.ok().and_then(|cuda| ptx.newest_listed(&cuda));
    exporter.try_each_kind(&driver, device, report);
    // Last, because PTX that is too new has been seen to crash a process instead of being refused.
    let mut newer = newest;
    while let Some(isa) =
        newer.and_then(|isa| isa.successors().into_iter().find(|&next| ptx.load(next).is_ok()))
    {
        newer = Some(isa).filter(|_| ptx.refuses_nonsense());
        report("driver.ptx", newer.or(newest).map(|isa| isa.to_string()).ok_or(""));
    }
    Ok(())
}

pub(super) fn check_health() -> Result<(), String> {
    let driver = load()?;
    working(count_devices(&driver))?;
    Finding::doing("using the GPU");
    match driver
        .enter_context()
        .and_then(|_| driver.write(fetch(|memory| driver.allocate(memory, 8))?, 1))
    {
        Err(error @ CudaError::Returned(..)) if !error.is_busy() => Err(error.to_string()),
        _ => Ok(()),
    }
}

pub(super) fn load_files(files: &[PathBuf]) -> Result<(), String> {
    let driver = load()?;
    working(count_devices(&driver))?;
    driver.enter_context().map_err(|error| error.to_string())?;
    for file in files {
        Finding::doing("loading it");
        let ptx = read_opening(file, u64::MAX).map_err(|error| error.to_string())?;
        let ptx = CString::new(ptx.split('\0').next().unwrap_or_default()).unwrap_or_default();
        Finding::Loads(
            driver.load_ptx(&ptx).map_or_else(|error| format!("no: {error}"), |()| "yes".into()),
        )
        .report();
    }
    Ok(())
}

fn load() -> Result<Driver, String> {
    Finding::doing("loading the driver");
    Driver::load().inspect_err(|_| report("gpu.count", Ok::<_, String>(0)))
}

fn count_devices(driver: &Driver) -> Result<i32, CudaError> {
    Finding::doing("initialising the driver in cuInit");
    driver.init(0).and_then(|()| fetch(|count| driver.device_count(count)))
}

/// Reports the count, and passes it on if there is a device.
fn working(count: Result<i32, CudaError>) -> Result<i32, String> {
    let sees_none = count.is_err_and(|error| error.is(CUresult::CUDA_ERROR_NO_DEVICE));
    report("gpu.count", if sees_none { Ok(0) } else { count });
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
    for &(name, flag) in FLAGS {
        let refused =
            |error| format!("the driver does not know attribute {}: {error}", flag as u32);
        facts.record(name, attribute(flag as u32).map(|value| value != 0).map_err(refused));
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

struct PtxTrial<'a> {
    driver: &'a Driver,
    compute_capability: Option<String>,
}

impl PtxTrial<'_> {
    fn load(&self, isa: Isa) -> Result<(), CudaError> {
        Finding::doing(format!("loading PTX {isa}"));
        let is_turing_or_later = self
            .compute_capability
            .as_deref()
            .and_then(|cc| gpumatrix_matrix::version::compare(cc, "7.5"));
        let target =
            if is_turing_or_later.is_some_and(std::cmp::Ordering::is_ge) { 75 } else { 50 };
        let ptx = format!(
            ".version {isa}\n.target sm_{target}\n.address_size 64\n.visible .entry probe() {{ ret; }}\n"
        );
        self.driver.load_ptx(&CString::new(ptx).unwrap_or_default())
    }

    /// A driver that takes any version would have the search for a newer one go on for ever.
    fn refuses_nonsense(&self) -> bool {
        Isa::parse("99.0").is_some_and(|isa| self.load(isa).is_err())
    }

    /// Works down from the version that the driver's release should load.
    fn newest_listed(&self, cuda: &str) -> Option<Isa> {
        use CUresult::{
            CUDA_ERROR_INVALID_PTX, CUDA_ERROR_JIT_COMPILATION_DISABLED,
            CUDA_ERROR_JIT_COMPILER_NOT_FOUND, CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
        };
        let mut finding = Ok(Value::Absent);
        for isa in Isa::up_to_cuda(cuda) {
            match self.load(isa) {
                Ok(()) => {
                    report("driver.ptx", Ok::<_, String>(isa.to_string()));
                    return Some(isa);
                }
                // Drivers before 11.1 have no code of their own for a version that is too new.
                Err(error)
                    if error.is(CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
                        || error.is(CUDA_ERROR_INVALID_PTX) =>
                {
                    continue;
                }
                Err(error)
                    if error.is(CUDA_ERROR_JIT_COMPILER_NOT_FOUND)
                        || error.is(CUDA_ERROR_JIT_COMPILATION_DISABLED) => {}
                Err(error) => finding = Err(error),
            }
            break;
        }
        report("driver.ptx", finding);
        None
    }
}
