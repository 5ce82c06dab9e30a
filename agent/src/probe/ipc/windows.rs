//! Passes requests to the second process on its stdin, with handles duplicated into it.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io::{self, Write};
use std::os::windows::io::AsRawHandle;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::ptr;

use cudarc::driver::sys::CUmemAllocationHandleType;
use windows_sys::Wdk::Foundation::OBJECT_ATTRIBUTES;
use windows_sys::Win32::Foundation::{DUPLICATE_SAME_ACCESS, DuplicateHandle};
use windows_sys::Win32::Security::Authorization::{
    ConvertStringSecurityDescriptorToSecurityDescriptorW, SDDL_REVISION_1,
};
use windows_sys::Win32::Security::SECURITY_ATTRIBUTES;
use windows_sys::Win32::System::Threading::GetCurrentProcess;

pub(super) const HANDLE_TYPE: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_WIN32;

/// Full access for the object's owner. Like the blocks below, it lives as long as this short process.
fn security_descriptor() -> *mut c_void {
    let mut descriptor = ptr::null_mut();
    // SAFETY: the string is terminated, and the size may be left out.
    unsafe {
        ConvertStringSecurityDescriptorToSecurityDescriptorW(
            windows_sys::w!("D:P(A;;GA;;;OW)"),
            SDDL_REVISION_1,
            &raw mut descriptor,
            ptr::null_mut(),
        );
    }
    descriptor
}

pub(super) fn pool_security() -> *mut c_void {
    let attributes = SECURITY_ATTRIBUTES {
        nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
        lpSecurityDescriptor: security_descriptor(),
        bInheritHandle: 0,
    };
    Box::into_raw(Box::new(attributes)).cast()
}

pub(super) fn allocation_security() -> *mut c_void {
    let attributes = OBJECT_ATTRIBUTES {
        Length: size_of::<OBJECT_ATTRIBUTES>() as u32,
        SecurityDescriptor: security_descriptor().cast(),
        ..OBJECT_ATTRIBUTES::default()
    };
    Box::into_raw(Box::new(attributes)).cast()
}

pub(super) struct Sender(ChildStdin);

impl Sender {
    pub(super) fn spawn(mut command: Command) -> io::Result<(Child, Self)> {
        let mut peer = command.stdin(Stdio::piped()).spawn()?;
        let stdin = peer.stdin.take().expect("stdin is piped");
        Ok((peer, Self(stdin)))
    }

    pub(super) fn send(
        &mut self,
        peer: &Child,
        request: &[u8],
        shared: Option<usize>,
    ) -> io::Result<()> {
        let mut theirs = ptr::null_mut();
        if let Some(ours) = shared {
            // SAFETY: both processes are alive, and a wrong handle is only an error.
            let duplicated = unsafe {
                DuplicateHandle(
                    GetCurrentProcess(),
                    ours as _,
                    peer.as_raw_handle(),
                    &raw mut theirs,
                    0,
                    0,
                    DUPLICATE_SAME_ACCESS,
                )
            };
            if duplicated == 0 {
                return Err(io::Error::last_os_error());
            }
        }
        self.0.write_all(&[format!("{} ", theirs as usize).as_bytes(), request, b"\n"].concat())
    }
}

/// The next request and its handle.
pub(super) fn receive() -> Option<(Vec<u8>, usize)> {
    let line = io::stdin().lines().next()?.ok()?;
    let (handle, request) = line.split_once(' ')?;
    Some((request.into(), handle.parse().ok()?))
}
