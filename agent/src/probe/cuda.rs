//! The CUDA driver, loaded at run time.
//!
//! cudarc supplies the types and numbers. Its own loader is not used, since it prefers a toolkit's
//! stub to the `libcuda.so.1` that tests load, panics on a symbol that an old driver lacks, and
//! turns an error code that it does not know into undefined behaviour.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::fmt;

use cudarc::driver::sys::{
    CUdeviceptr, CUipcEventHandle, CUipcMemHandle, CUmemAccessDesc, CUmemAllocationProp,
    CUmemLocation, CUmemLocation_st__bindgen_ty_1, CUmemLocationType, CUmemPoolProps,
    CUmemPoolPtrExportData, CUresult, CUuuid,
};
use libloading::Library;

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// The errors after which a context is of no more use.
const STICKY: &[CUresult] = &[
    CUresult::CUDA_ERROR_CONTAINED,
    CUresult::CUDA_ERROR_ILLEGAL_ADDRESS,
    CUresult::CUDA_ERROR_LAUNCH_TIMEOUT,
    CUresult::CUDA_ERROR_ASSERT,
    CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR,
    CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION,
    CUresult::CUDA_ERROR_MISALIGNED_ADDRESS,
    CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE,
    CUresult::CUDA_ERROR_INVALID_PC,
    CUresult::CUDA_ERROR_LAUNCH_FAILED,
    CUresult::CUDA_ERROR_TENSOR_MEMORY_LEAK,
    CUresult::CUDA_ERROR_MPS_CLIENT_TERMINATED,
    CUresult::CUDA_ERROR_EXTERNAL_DEVICE,
];

/// Faults of the hardware. cuda.h does not call them sticky, but nothing in that context can be trusted.
const HARDWARE_FAULTS: &[CUresult] =
    &[CUresult::CUDA_ERROR_ECC_UNCORRECTABLE, CUresult::CUDA_ERROR_NVLINK_UNCORRECTABLE];

/// Errors that a runner's owner can act on, or that the probe expects.
const EXPLAINED: &[(CUresult, &str)] = &[
    (CUresult::CUDA_ERROR_INVALID_VALUE, ""),
    (CUresult::CUDA_ERROR_OUT_OF_MEMORY, "the GPU's memory is in use"),
    (CUresult::CUDA_ERROR_NOT_INITIALIZED, ""),
    (
        CUresult::CUDA_ERROR_STUB_LIBRARY,
        "the toolkit's stub was loaded in place of the driver; check the library path",
    ),
    (
        CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE,
        "another process has the GPU, or its compute mode forbids use",
    ),
    (CUresult::CUDA_ERROR_NO_DEVICE, "the driver sees no GPU; check CUDA_VISIBLE_DEVICES"),
    (CUresult::CUDA_ERROR_INVALID_DEVICE, "check CUDA_VISIBLE_DEVICES"),
    (CUresult::CUDA_ERROR_DEVICE_NOT_LICENSED, "the virtual GPU has no licence"),
    (CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU, ""),
    (CUresult::CUDA_ERROR_INVALID_PTX, ""),
    (CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is newer than the driver"),
    (
        CUresult::CUDA_ERROR_OPERATING_SYSTEM,
        "a system call failed; check the sandbox's permissions",
    ),
    (CUresult::CUDA_ERROR_NOT_SUPPORTED, ""),
    (CUresult::CUDA_ERROR_SYSTEM_NOT_READY, "a service that the driver needs is not running"),
    (CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "the driver's library and kernel module differ"),
    (
        CUresult::CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE,
        "the compatibility package does not support this GPU",
    ),
    (CUresult::CUDA_ERROR_UNKNOWN, ""),
];

/// The name and number of an error that leaves a context unusable, if `code` is one.
pub(crate) fn sticky_error(code: u32) -> Option<String> {
    let find = |errors: &[CUresult]| errors.iter().copied().find(|&error| error as u32 == code);
    match find(HARDWARE_FAULTS) {
        Some(error) => Some(format!("{error:?} ({code}), which is a fault of the hardware")),
        None => find(STICKY).map(|error| format!("{error:?} ({code})")),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CudaError {
    /// The driver lacks this function.
    Missing(&'static str),
    Returned(&'static str, u32),
}

impl CudaError {
    pub(super) fn is(self, wanted: CUresult) -> bool {
        matches!(self, Self::Returned(_, code) if code == wanted as u32)
    }

    pub(super) fn is_any(self, wanted: &[CUresult]) -> bool {
        wanted.iter().any(|&error| self.is(error))
    }

    /// Whether the GPU is only taken, which says nothing about what it can do.
    pub(super) fn is_busy(self) -> bool {
        self.is_any(&[CUresult::CUDA_ERROR_OUT_OF_MEMORY, CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE])
    }
}

impl fmt::Display for CudaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (function, code) = match *self {
            Self::Missing(function) => return write!(f, "the driver has no {function}"),
            Self::Returned(function, code) => (function, code),
        };
        if let Some(sticky) = sticky_error(code) {
            return write!(f, "{function} returned {sticky}");
        }
        match EXPLAINED.iter().copied().find(|&(error, _)| error as u32 == code) {
            Some((error, "")) => write!(f, "{function} returned {error:?} ({code})"),
            Some((error, meaning)) => {
                write!(f, "{function} returned {error:?} ({code}): {meaning}")
            }
            None => write!(f, "{function} returned CUDA error {code}"),
        }
    }
}

/// A context, module, event, stream or pool that the driver gave out.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct Handle(*mut c_void);

/// Gives `call` somewhere to put its result, as the driver's functions want.
pub(super) fn fetch<T: Default>(
    call: impl FnOnce(&mut T) -> Result<(), CudaError>,
) -> Result<T, CudaError> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

pub(super) fn on_device(device: i32) -> CUmemLocation {
    CUmemLocation {
        type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
        __bindgen_anon_1: CUmemLocation_st__bindgen_ty_1 { id: device },
    }
}

/// A property block with every option off.
pub(super) fn blank_pool() -> CUmemPoolProps {
    // SAFETY: it is plain data, and each of its enums has a variant that is zero.
    unsafe { std::mem::zeroed() }
}

pub(super) fn blank_allocation() -> CUmemAllocationProp {
    // SAFETY: as above.
    unsafe { std::mem::zeroed() }
}

pub(super) struct Driver(Library);

/// Declares functions of the driver, each by the symbols to try for it, newest first.
macro_rules! functions {
    ($($visibility:vis $method:ident = $symbol:literal $(| $older:literal)? ($($argument:ident: $kind:ty),*);)*) => {
        $($visibility fn $method(&self, $($argument: $kind),*) -> Result<(), CudaError> {
            // SAFETY: the signature is that of cuda.h, with references where it has pointers.
            let function = unsafe {
                let find = |name: &str| self.0.get::<unsafe extern "C" fn($($kind),*) -> u32>(name).ok();
                find($symbol)$(.or_else(|| find($older)))?.ok_or(CudaError::Missing($symbol))?
            };
            // SAFETY: the functions that also take a length are private, and get the right one below.
            match unsafe { function($($argument),*) } {
                0 => Ok(()),
                code => Err(CudaError::Returned($symbol, code)),
            }
        })*
    };
}

impl Driver {
    /// `Err` is the loader's own account.
    pub(super) fn load() -> Result<Self, String> {
        // SAFETY: this is a child process of the probe, which exists to take such risks.
        unsafe { Library::new(LIBRARY) }.map(Self).map_err(|error| {
            let cause = std::error::Error::source(&error)
                .map_or_else(|| error.to_string(), ToString::to_string);
            format!("no CUDA driver: {LIBRARY} does not load ({cause})")
        })
    }

    functions! {
        pub(super) init = "cuInit"(flags: u32);
        pub(super) version = "cuDriverGetVersion"(version: &mut i32);
        pub(super) device_count = "cuDeviceGetCount"(count: &mut i32);
        pub(super) device = "cuDeviceGet"(device: &mut i32, index: i32);
        pub(super) attribute = "cuDeviceGetAttribute"(value: &mut i32, attribute: u32, device: i32);
        pub(super) total_memory = "cuDeviceTotalMem_v2"(bytes: &mut usize, device: i32);
        pub(super) can_access_peer = "cuDeviceCanAccessPeer"(can: &mut i32, device: i32, peer: i32);
        pub(super) synchronize = "cuCtxSynchronize"();
        pub(super) allocate = "cuMemAlloc_v2"(memory: &mut CUdeviceptr, bytes: usize);
        raw_name = "cuDeviceGetName"(name: &mut [u8; 256], length: i32, device: i32);
        raw_uuid = "cuDeviceGetUuid_v2" | "cuDeviceGetUuid"(uuid: &mut CUuuid, device: i32);
        retain_context = "cuDevicePrimaryCtxRetain"(context: &mut Handle, device: i32);
        set_context = "cuCtxSetCurrent"(context: Handle);
        load_module = "cuModuleLoadData"(module: &mut Handle, image: *const c_char);
        copy_to_device = "cuMemcpyHtoD_v2"(to: CUdeviceptr, from: &u64, bytes: usize);
        copy_to_host = "cuMemcpyDtoH_v2"(to: &mut u64, from: CUdeviceptr, bytes: usize);

        pub(super) export_memory = "cuIpcGetMemHandle"(handle: &mut CUipcMemHandle, memory: CUdeviceptr);
        pub(super) import_memory = "cuIpcOpenMemHandle_v2" | "cuIpcOpenMemHandle"(memory: &mut CUdeviceptr, handle: CUipcMemHandle, flags: u32);

        pub(super) create_event = "cuEventCreate"(event: &mut Handle, flags: u32);
        pub(super) record_event = "cuEventRecord"(event: Handle, stream: Handle);
        pub(super) await_event = "cuEventSynchronize"(event: Handle);
        pub(super) export_event = "cuIpcGetEventHandle"(handle: &mut CUipcEventHandle, event: Handle);
        pub(super) import_event = "cuIpcOpenEventHandle"(event: &mut Handle, handle: CUipcEventHandle);

        pub(super) create_pool = "cuMemPoolCreate"(pool: &mut Handle, properties: &CUmemPoolProps);
        pub(super) allocate_from_pool = "cuMemAllocFromPoolAsync"(memory: &mut CUdeviceptr, bytes: usize, pool: Handle, stream: Handle);
        pub(super) export_pool = "cuMemPoolExportToShareableHandle"(shared: &mut usize, pool: Handle, kind: u32, flags: u64);
        pub(super) import_pool = "cuMemPoolImportFromShareableHandle"(pool: &mut Handle, shared: usize, kind: u32, flags: u64);
        pub(super) export_pointer = "cuMemPoolExportPointer"(data: &mut CUmemPoolPtrExportData, memory: CUdeviceptr);
        pub(super) import_pointer = "cuMemPoolImportPointer"(memory: &mut CUdeviceptr, pool: Handle, data: &mut CUmemPoolPtrExportData);
        raw_pool_access = "cuMemPoolSetAccess"(pool: Handle, access: &CUmemAccessDesc, count: usize);

        pub(super) granularity = "cuMemGetAllocationGranularity"(bytes: &mut usize, properties: &CUmemAllocationProp, option: u32);
        pub(super) create_allocation = "cuMemCreate"(allocation: &mut u64, bytes: usize, properties: &CUmemAllocationProp, flags: u64);
        pub(super) export_allocation = "cuMemExportToShareableHandle"(shared: &mut usize, allocation: u64, kind: u32, flags: u64);
        pub(super) import_allocation = "cuMemImportFromShareableHandle"(allocation: &mut u64, shared: usize, kind: u32);
        reserve = "cuMemAddressReserve"(memory: &mut CUdeviceptr, bytes: usize, alignment: usize, hint: CUdeviceptr, flags: u64);
        raw_map = "cuMemMap"(memory: CUdeviceptr, bytes: usize, offset: usize, allocation: u64, flags: u64);
        raw_access = "cuMemSetAccess"(memory: CUdeviceptr, bytes: usize, access: &CUmemAccessDesc, count: usize);
    }

    pub(super) fn name(&self, device: i32) -> Result<String, CudaError> {
        let mut name = [0; 256];
        self.raw_name(&mut name, 255, device)?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    /// The UUID in hexadecimal groups, as NVML spells it after its `GPU-` or `MIG-`.
    pub(super) fn uuid(&self, device: i32) -> Result<String, CudaError> {
        let mut uuid = CUuuid { bytes: [0; 16] };
        self.raw_uuid(&mut uuid, device)?;
        let hex =
            format!("{:032x}", u128::from_be_bytes(uuid.bytes.map(|byte| byte.to_ne_bytes()[0])));
        Ok([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
    }

    /// Makes the first visible device's primary context current, and returns that device.
    pub(super) fn enter_context(&self) -> Result<i32, CudaError> {
        let device = fetch(|device| self.device(device, 0))?;
        self.set_context(fetch(|context| self.retain_context(context, device))?).map(|()| device)
    }

    pub(super) fn load_ptx(&self, ptx: &CStr) -> Result<(), CudaError> {
        fetch(|module| self.load_module(module, ptx.as_ptr())).map(drop)
    }

    pub(super) fn write(&self, memory: CUdeviceptr, value: u64) -> Result<(), CudaError> {
        self.copy_to_device(memory, &value, size_of::<u64>())?;
        self.synchronize()
    }

    pub(super) fn read(&self, memory: CUdeviceptr) -> Result<u64, CudaError> {
        fetch(|value| self.copy_to_host(value, memory, size_of::<u64>()))
    }

    pub(super) fn open_pool(&self, pool: Handle, device: i32) -> Result<(), CudaError> {
        self.raw_pool_access(pool, &read_and_write(device), 1)
    }

    pub(super) fn map(
        &self,
        allocation: u64,
        bytes: usize,
        device: i32,
    ) -> Result<CUdeviceptr, CudaError> {
        let memory = fetch(|memory| self.reserve(memory, bytes, 0, 0, 0))?;
        self.raw_map(memory, bytes, 0, allocation, 0)?;
        self.raw_access(memory, bytes, &read_and_write(device), 1).map(|()| memory)
    }
}

fn read_and_write(device: i32) -> CUmemAccessDesc {
    let flags = cudarc::driver::sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    CUmemAccessDesc { location: on_device(device), flags }
}
