//! Passes requests and file descriptors to the second process, over a socket that is its stdin.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, IntoRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

use cudarc::driver::sys::CUmemAllocationHandleType;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

pub(super) const HANDLE_TYPE: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

pub(super) fn pool_security() -> *mut c_void {
    std::ptr::null_mut()
}

pub(super) fn allocation_security() -> *mut c_void {
    std::ptr::null_mut()
}

pub(super) struct Sender(UnixStream);

impl Sender {
    pub(super) fn spawn(mut command: Command) -> io::Result<(Child, Self)> {
        let (ours, theirs) = UnixStream::pair()?;
        Ok((command.stdin(OwnedFd::from(theirs)).spawn()?, Self(ours)))
    }

    pub(super) fn send(
        &mut self,
        _: &Child,
        request: &[u8],
        shared: Option<usize>,
    ) -> io::Result<()> {
        let descriptor = shared.and_then(|shared| i32::try_from(shared).ok());
        // SAFETY: the driver has just opened the descriptor, and nothing closes it.
        let descriptors =
            descriptor.map(|descriptor| [unsafe { BorrowedFd::borrow_raw(descriptor) }]);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if let Some(descriptors) = &descriptors {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        sendmsg(&self.0, &[IoSlice::new(request)], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }
}

/// The next request and its descriptor. Each is answered before the next is sent, so one read is one request.
pub(super) fn receive() -> Option<(Vec<u8>, usize)> {
    let mut request = vec![0; 4096];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = recvmsg(
        io::stdin(),
        &mut [IoSliceMut::new(&mut request)],
        &mut control,
        RecvFlags::empty(),
    )
    .ok()?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    request.truncate(received.bytes);
    (!request.is_empty())
        .then(|| (request, descriptor.map_or(0, |descriptor| descriptor.into_raw_fd() as usize)))
}
