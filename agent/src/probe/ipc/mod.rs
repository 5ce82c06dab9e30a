//! Each kind of IPC, tried for real: one process exports, and a second imports, reads and writes.
//!
//! A false fact skips tests, so it takes a refusal: the driver says that it does not do this, or the
//! second process sees other memory. Any other error makes the fact unknown.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::ffi::c_char;
use std::io::{self, BufRead, BufReader};
use std::process::Child;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};

use cudarc::driver::sys::{
    CUcomputemode, CUdevice_attribute, CUdeviceptr, CUevent_flags, CUipcEventHandle,
    CUipcMem_flags, CUipcMemHandle, CUmemAllocationType, CUmemPoolPtrExportData, CUresult,
};
use gpumatrix_matrix::facts::{Facts, Value};
use serde::{Deserialize, Serialize};

use super::cuda::{CudaError, Driver, Handle, blank_allocation, blank_pool, fetch, on_device};
use super::step::{Stage, Step, print_line, send_fact, time_limit};

const SENT: u64 = 0x6770_756d_6174_7269;
const ANSWERED: u64 = !SENT;
const BYTES: usize = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
enum Request {
    Memory { handle: Vec<c_char> },
    Event { handle: Vec<c_char> },
    Pool { pointer: Vec<u8> },
    Allocation { bytes: usize },
}

/// Why a round trip did not come off.
#[derive(Debug, Serialize, Deserialize)]
enum TrialError {
    /// The driver does not do this: the fact is false.
    Refused,
    /// Something else went wrong: the fact is unknown.
    Inconclusive(String),
}

impl From<CudaError> for TrialError {
    fn from(error: CudaError) -> Self {
        const REFUSALS: [CUresult; 2] =
            [CUresult::CUDA_ERROR_NOT_SUPPORTED, CUresult::CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER];
        if matches!(error, CudaError::Missing(_)) || error.is_any(&REFUSALS) {
            Self::Refused
        } else {
            Self::Inconclusive(error.to_string())
        }
    }
}

/// For the calls that ask for a kind of handle. To them, one that the platform lacks is an invalid value.
fn on_asking_for_handles(error: CudaError) -> TrialError {
    if error.is(CUresult::CUDA_ERROR_INVALID_VALUE) { TrialError::Refused } else { error.into() }
}

impl From<io::Error> for TrialError {
    fn from(error: io::Error) -> Self {
        Self::Inconclusive(format!("the second process cannot be reached: {error}"))
    }
}

type Trial = Result<(), TrialError>;

/// The first process's side.
pub(super) struct Exporter {
    peer: Option<Peer>,
}

struct Peer {
    process: Child,
    requests: os::Sender,
    answers: Receiver<Trial>,
}

impl Peer {
    fn start() -> io::Result<Self> {
        let (mut process, requests) = os::Sender::spawn(Step::IpcPeer.command()?)?;
        let lines =
            BufReader::new(process.stdout.take().expect("a step's output is piped")).split(b'\n');
        let (sender, answers) = mpsc::channel();
        std::thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .filter_map(|line| serde_json::from_slice(&line).ok())
                .try_for_each(|answer| sender.send(answer))
        });
        Ok(Self { process, requests, answers })
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.process.kill();
    }
}

impl Exporter {
    pub(super) fn start() -> Self {
        Self { peer: Peer::start().ok() }
    }

    /// Makes a context for the first process, even if the second has taken the memory for the only one.
    pub(super) fn enter_context(&mut self, driver: &Driver) -> Result<i32, CudaError> {
        let entered = driver.enter_context();
        if entered.is_err_and(CudaError::is_busy)
            && let Some(mut peer) = self.peer.take()
        {
            let _ = peer.process.kill().and_then(|()| peer.process.wait());
            return driver.enter_context();
        }
        entered
    }

    /// Sends the fact for each kind. `advertised` has the facts from the device's attributes.
    pub(super) fn try_each_kind(&mut self, driver: &Driver, device: i32, advertised: &Facts) {
        type Kind = fn(&mut Exporter, &Driver, i32) -> Trial;
        let lacks = |feature| advertised.get(feature) == Some(&Value::Bool(false));
        let kinds: [(&str, Kind, bool); 4] = [
            ("gpu.ipc.memory", Self::memory, false),
            ("gpu.ipc.event", Self::event, false),
            ("gpu.ipc.mempool", Self::pool, lacks("gpu.mempool")),
            ("gpu.ipc.vmm", Self::allocation, lacks("gpu.vmm")),
        ];
        for (name, kind, has_nothing_to_share) in kinds {
            Stage::TryingIpc(name.into()).enter();
            let works = match kind(self, driver, device) {
                Ok(()) => Ok(true),
                Err(TrialError::Inconclusive(reason)) if !has_nothing_to_share => Err(reason),
                Err(_) => Ok(false),
            };
            send_fact(name, works);
        }
    }

    /// A peer that crashes or hangs is replaced for the next kind.
    fn ask(&mut self, request: &Request, shared: Option<usize>) -> Trial {
        let mut peer = self.peer.take().map_or_else(Peer::start, Ok)?;
        peer.requests.send(
            &peer.process,
            &serde_json::to_vec(request).map_err(io::Error::from)?,
            shared,
        )?;
        let answer = peer.answers.recv_timeout(time_limit() / 2).map_err(|error| {
            let what = if error == RecvTimeoutError::Timeout { "hung" } else { "crashed" };
            TrialError::Inconclusive(format!(
                "the second process {what} while it imported the handle"
            ))
        })?;
        self.peer = Some(peer);
        answer
    }

    fn round_trip(
        &mut self,
        driver: &Driver,
        memory: CUdeviceptr,
        request: &Request,
        shared: Option<usize>,
    ) -> Trial {
        driver.write(memory, SENT)?;
        self.ask(request, shared)?;
        if driver.read(memory)? == ANSWERED { Ok(()) } else { Err(TrialError::Refused) }
    }

    fn memory(&mut self, driver: &Driver, _: i32) -> Trial {
        let memory = fetch(|memory| driver.allocate(memory, BYTES))?;
        let mut handle = CUipcMemHandle { reserved: [0; 64] };
        driver.export_memory(&mut handle, memory)?;
        self.round_trip(driver, memory, &Request::Memory { handle: handle.reserved.into() }, None)
    }

    fn event(&mut self, driver: &Driver, _: i32) -> Trial {
        let flags = CUevent_flags::CU_EVENT_INTERPROCESS as u32
            | CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        let event = fetch(|event| driver.create_event(event, flags))?;
        let mut handle = CUipcEventHandle { reserved: [0; 64] };
        driver.export_event(&mut handle, event)?;
        driver.record_event(event, Handle::default())?;
        self.ask(&Request::Event { handle: handle.reserved.into() }, None)
    }

    fn pool(&mut self, driver: &Driver, device: i32) -> Trial {
        let mut properties = blank_pool();
        properties.allocType = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.handleTypes = os::HANDLE_TYPE;
        properties.location = on_device(device);
        properties.win32SecurityAttributes = os::pool_security();
        let pool =
            fetch(|pool| driver.create_pool(pool, &properties)).map_err(on_asking_for_handles)?;
        let shared = fetch(|shared| driver.export_pool(shared, pool, os::HANDLE_TYPE.0, 0))?;
        let memory =
            fetch(|memory| driver.allocate_from_pool(memory, BYTES, pool, Handle::default()))?;
        let mut pointer = CUmemPoolPtrExportData { reserved: [0; 64] };
        driver.export_pointer(&mut pointer, memory)?;
        self.round_trip(
            driver,
            memory,
            &Request::Pool { pointer: pointer.reserved.into() },
            Some(shared),
        )
    }

    fn allocation(&mut self, driver: &Driver, device: i32) -> Trial {
        let mut properties = blank_allocation();
        properties.type_ = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.requestedHandleTypes = os::HANDLE_TYPE;
        properties.location = on_device(device);
        properties.win32HandleMetaData = os::allocation_security();
        let bytes = fetch(|bytes| driver.granularity(bytes, &properties, 0))
            .map_err(on_asking_for_handles)?;
        let allocation =
            fetch(|allocation| driver.create_allocation(allocation, bytes, &properties, 0))
                .map_err(on_asking_for_handles)?;
        let shared =
            fetch(|shared| driver.export_allocation(shared, allocation, os::HANDLE_TYPE.0, 0))?;
        self.round_trip(
            driver,
            driver.map(allocation, bytes, device)?,
            &Request::Allocation { bytes },
            Some(shared),
        )
    }
}

/// The second process's side.
pub(super) fn serve() {
    let driver = Driver::load().and_then(|driver| {
        driver.init(0).map_err(|error| error.to_string())?;
        // A context takes long to make, so both processes make theirs at once, where the GPU allows two.
        if allows_many_contexts(&driver) {
            let _ = driver.enter_context();
        }
        Ok(driver)
    });
    while let Some((request, shared)) = os::receive() {
        print_line(&answer(driver.as_ref(), &request, shared));
    }
}

/// In exclusive-process mode the only context must go to the first process.
fn allows_many_contexts(driver: &Driver) -> bool {
    let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE as u32;
    let mode = fetch(|device| driver.device(device, 0))
        .and_then(|device| fetch(|mode| driver.attribute(mode, attribute, device)));
    mode == Ok(CUcomputemode::CU_COMPUTEMODE_DEFAULT as i32)
}

fn answer(driver: Result<&Driver, &String>, request: &[u8], shared: usize) -> Trial {
    fn unusable(cause: impl std::fmt::Display) -> TrialError {
        TrialError::Inconclusive(format!("a second process cannot use the GPU: {cause}"))
    }
    let driver = driver.map_err(unusable)?;
    let device = driver.enter_context().map_err(unusable)?;
    let request = serde_json::from_slice(request)
        .map_err(|garbled| TrialError::Inconclusive(garbled.to_string()))?;
    import(driver, device, request, shared)
}

fn import(driver: &Driver, device: i32, request: Request, shared: usize) -> Trial {
    fn opaque<T>(bytes: Vec<T>) -> Result<[T; 64], TrialError> {
        bytes.try_into().map_err(|_| TrialError::Inconclusive("the handle was garbled".into()))
    }
    let memory = match request {
        Request::Event { handle } => {
            let handle = CUipcEventHandle { reserved: opaque(handle)? };
            return Ok(driver.await_event(fetch(|event| driver.import_event(event, handle))?)?);
        }
        Request::Memory { handle } => {
            let handle = CUipcMemHandle { reserved: opaque(handle)? };
            fetch(|memory| {
                driver.import_memory(
                    memory,
                    handle,
                    CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32,
                )
            })?
        }
        Request::Pool { pointer } => {
            let pool = fetch(|pool| driver.import_pool(pool, shared, os::HANDLE_TYPE.0, 0))?;
            driver.open_pool(pool, device)?;
            let mut pointer = CUmemPoolPtrExportData { reserved: opaque(pointer)? };
            fetch(|memory| driver.import_pointer(memory, pool, &mut pointer))?
        }
        Request::Allocation { bytes } => driver.map(
            fetch(|allocation| driver.import_allocation(allocation, shared, os::HANDLE_TYPE.0))?,
            bytes,
            device,
        )?,
    };
    if driver.read(memory)? == SENT {
        Ok(driver.write(memory, ANSWERED)?)
    } else {
        Err(TrialError::Refused)
    }
}
