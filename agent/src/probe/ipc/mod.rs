//! Each kind of IPC, tried for real: one process exports, and a second imports, reads and writes.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::ffi::c_char;
use std::io::{self, BufRead, BufReader, Write};
use std::process::Child;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};

use cudarc::driver::sys::{
    CUdeviceptr, CUevent_flags, CUipcEventHandle, CUipcMem_flags, CUipcMemHandle,
    CUmemAllocationType, CUmemPoolPtrExportData,
};
use serde::{Deserialize, Serialize};

use super::cuda::{CudaError, Driver, Handle, blank_allocation, blank_pool, fetch, on_device};
use super::step::{Finding, Step, patience};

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
enum Setback {
    /// The driver does not do this: the fact is false.
    Refused,
    /// Something else went wrong: the fact is unknown.
    Unclear(String),
}

impl From<CudaError> for Setback {
    fn from(error: CudaError) -> Self {
        if error.is_busy() { Self::Unclear(error.to_string()) } else { Self::Refused }
    }
}

impl From<io::Error> for Setback {
    fn from(error: io::Error) -> Self {
        Self::Unclear(format!("the second process cannot be reached: {error}"))
    }
}

type Trial = Result<(), Setback>;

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

    pub(super) fn try_each_kind(
        &mut self,
        driver: &Driver,
        device: i32,
        report: impl Fn(&str, Result<bool, String>),
    ) {
        type Kind = fn(&mut Exporter, &Driver, i32) -> Trial;
        let kinds: [(&str, Kind); 4] = [
            ("gpu.ipc.memory", Self::memory),
            ("gpu.ipc.event", Self::event),
            ("gpu.ipc.mempool", Self::pool),
            ("gpu.ipc.vmm", Self::allocation),
        ];
        for (name, kind) in kinds {
            Finding::doing(format!("trying {name}"));
            let finding = match kind(self, driver, device) {
                Ok(()) => Ok(true),
                Err(Setback::Refused) => Ok(false),
                Err(Setback::Unclear(reason)) => Err(reason),
            };
            report(name, finding);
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
        let answer = peer.answers.recv_timeout(patience() / 2).map_err(|error| {
            let what = if error == RecvTimeoutError::Timeout { "hung" } else { "crashed" };
            Setback::Unclear(format!("the second process {what} while it imported the handle"))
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
        if driver.read(memory)? == ANSWERED { Ok(()) } else { Err(Setback::Refused) }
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
        let pool = fetch(|pool| driver.create_pool(pool, &properties))?;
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
        let bytes = fetch(|bytes| driver.granularity(bytes, &properties, 0))?;
        let allocation =
            fetch(|allocation| driver.create_allocation(allocation, bytes, &properties, 0))?;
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
    let entered = Driver::load().and_then(|driver| {
        let device = driver.init(0).and_then(|()| driver.enter_context());
        Ok((driver, device.map_err(|error| error.to_string())?))
    });
    while let Some((request, shared)) = os::receive() {
        let answer = match (&entered, serde_json::from_slice(&request)) {
            (Ok((driver, device)), Ok(request)) => import(driver, *device, request, shared),
            (Err(cause), _) => {
                Err(Setback::Unclear(format!("a second process cannot use the GPU: {cause}")))
            }
            (_, Err(garbled)) => Err(Setback::Unclear(garbled.to_string())),
        };
        let _ = writeln!(
            io::stdout(),
            "\n{}",
            serde_json::to_string(&answer).expect("answers are plain data")
        );
    }
}

fn import(driver: &Driver, device: i32, request: Request, shared: usize) -> Trial {
    fn opaque<T>(bytes: Vec<T>) -> Result<[T; 64], Setback> {
        bytes.try_into().map_err(|_| Setback::Unclear("the handle was garbled".into()))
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
        Err(Setback::Refused)
    }
}
