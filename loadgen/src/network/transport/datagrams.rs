//! Sending and receiving over UDP, in as few system calls as can be.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::socket::{ControlMessage, MsgFlags, MultiHeaders, recvmmsg, sendmsg};
use rustix::io::Errno;
use rustix::net::{SendFlags, send};

const RECEIVED_AT_ONCE: usize = 16;
/// The distance between receive buffers. It exceeds any datagram, and is not a power of two, so
/// that the buffers start in different cache sets.
const STRIDE: usize = (64 << 10) + 128;
/// Bounds on what the kernel is asked to cut into datagrams. A piece must fit in a packet on any path.
const MAX_SEGMENTS: usize = 48;
const MAX_SEGMENT_BYTES: usize = 1_200;

pub(super) struct Datagrams {
    headers: MultiHeaders<()>,
    bytes: Vec<u8>,
    /// Whether to use UDP segmentation offload. Cleared if the kernel or the device refuses it.
    can_segment: bool,
}

impl Datagrams {
    pub(super) fn new() -> Self {
        let headers = MultiHeaders::preallocate(RECEIVED_AT_ONCE, None);
        Self { headers, bytes: vec![0; RECEIVED_AT_ONCE * STRIDE], can_segment: true }
    }

    /// Sends the first few of the datagrams that follow each other in `bytes`, and says how many. Those of
    /// one size cost the kernel little more than one, which lets a client that is behind catch up.
    #[inline]
    pub(super) fn send(
        &mut self,
        socket: &OwnedFd,
        bytes: &[u8],
        mut sizes: impl Iterator<Item = usize>,
    ) -> io::Result<usize> {
        let size = sizes.next().expect("there is something to send");
        let count = 1 + sizes.take(MAX_SEGMENTS - 1).take_while(|&next| next == size).count();
        if count > 1 && size <= MAX_SEGMENT_BYTES && self.can_segment {
            let (whole, segment) = ([IoSlice::new(&bytes[..count * size])], size as u16);
            match sendmsg::<()>(
                socket.as_raw_fd(),
                &whole,
                &[ControlMessage::UdpGsoSegments(&segment)],
                MsgFlags::empty(),
                None,
            ) {
                Err(nix::Error::EIO | nix::Error::EINVAL | nix::Error::EMSGSIZE) => {
                    self.can_segment = false
                }
                sent => return Ok(sent.map(|_| count)?),
            }
        }
        match send(socket, &bytes[..size], SendFlags::empty()) {
            Err(Errno::NOBUFS) => Err(io::ErrorKind::WouldBlock.into()),
            sent => Ok(sent.map(|_| 1)?),
        }
    }

    /// Receives a batch of the datagrams that have arrived.
    #[inline]
    pub(super) fn receive(
        &mut self,
        socket: &OwnedFd,
    ) -> io::Result<impl Iterator<Item = &[u8]> + use<'_>> {
        let mut rooms = self.bytes.chunks_mut(STRIDE);
        let mut rooms: [_; RECEIVED_AT_ONCE] = std::array::from_fn(|_| {
            [IoSliceMut::new(rooms.next().expect("there is room for each"))]
        });
        let (mut sizes, mut count) = ([0; RECEIVED_AT_ONCE], 0);
        for message in
            recvmmsg(socket.as_raw_fd(), &mut self.headers, &mut rooms, MsgFlags::empty(), None)?
        {
            sizes[count] = message.bytes;
            count += 1;
        }
        Ok(self.bytes.chunks(STRIDE).zip(sizes).take(count).map(|(room, size)| &room[..size]))
    }
}

/// How many datagrams the kernel has dropped because they were not read in time.
pub(super) fn dropped(socket: &OwnedFd) -> u64 {
    let mut counters = [0_u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut len = size_of_val(&counters) as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes, which is the size of the array. If it fails, the
    // counters stay zero.
    unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_MEMINFO,
            counters.as_mut_ptr().cast(),
            &mut len,
        )
    };
    counters[libc::SK_MEMINFO_DROPS as usize].into()
}
