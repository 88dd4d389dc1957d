//! What the program needs to know of a network interface.

use std::ffi::c_char;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use aya::programs::XdpMode;

use super::layout::Endpoint;

pub(super) struct Interface<'a> {
    name: &'a str,
    pub(super) index: u32,
    pub(super) mode: XdpMode,
    mtu: usize,
    addresses: Vec<Ipv4Addr>,
}

impl<'a> Interface<'a> {
    pub(super) fn find(name: &'a str) -> Result<Self, String> {
        let find = || {
            let own = nix::ifaddrs::getifaddrs()?.filter(|entry| entry.interface_name == name);
            io::Result::Ok(Self {
                name,
                index: nix::net::if_::if_nametoindex(name)?,
                // In its driver's mode, a veth loses every answer unless its peer has an XDP program too.
                mode: if is_veth(name) { XdpMode::Skb } else { XdpMode::Default },
                mtu: mtu(name)?,
                addresses: own
                    .filter_map(|entry| Some(entry.address?.as_sockaddr_in()?.ip()))
                    .collect(),
            })
        };
        find().map_err(|error| format!("cannot look at {name}: {error}"))
    }

    /// The addresses at which `sockets` are reached on this interface. A wildcard stands only for the interface's own
    /// addresses: the program must
    /// not answer what the machine would forward.
    pub(super) fn endpoints(&self, sockets: &[SocketAddr]) -> Result<Vec<Endpoint>, String> {
        let mut endpoints = Vec::new();
        for socket in sockets {
            let is_served = |&&address: &&Ipv4Addr| {
                [address, Ipv4Addr::UNSPECIFIED].map(IpAddr::V4).contains(&socket.ip())
            };
            let endpoint = |&address| Endpoint::new(self.index, address, socket.port(), self.mtu);
            endpoints.extend(self.addresses.iter().filter(is_served).map(endpoint));
        }
        if endpoints.is_empty() {
            return Err(format!(
                "no --udp address is among the IPv4 addresses of {}, {:?}",
                self.name, self.addresses
            ));
        }
        Ok(endpoints)
    }
}

fn mtu(name: &str) -> io::Result<usize> {
    // SAFETY: `SIOCGIFMTU` does not use `ifr_data`, and fills in `ifru_mtu`.
    unsafe {
        ask(name, libc::SIOCGIFMTU, std::ptr::null_mut())
            .map(|answer| answer.ifr_ifru.ifru_mtu as usize)
    }
}

fn is_veth(name: &str) -> bool {
    const ETHTOOL_GDRVINFO: u32 = 3;
    // An `ethtool_drvinfo`: the command, and then the driver's name.
    let mut info = [0_u32; 49];
    info[0] = ETHTOOL_GDRVINFO;
    // SAFETY: the array is as large as what this command writes.
    let is_known = unsafe { ask(name, libc::SIOCETHTOOL, info.as_mut_ptr().cast()) }.is_ok();
    is_known && bytemuck::bytes_of(&info)[4..].starts_with(b"veth\0")
}

/// # Safety
/// `data` must be what `request` needs as `ifr_data`.
unsafe fn ask(name: &str, request: libc::Ioctl, data: *mut c_char) -> io::Result<libc::ifreq> {
    // SAFETY: it is a C struct of integers and pointers.
    let mut question: libc::ifreq = unsafe { std::mem::zeroed() };
    question.ifr_ifru.ifru_data = data;
    for (to, from) in question.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *to = from as c_char;
    }
    let socket = UnixDatagram::unbound()?;
    // SAFETY: the name ends in a zero, and the caller vouches for the rest.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw mut question) } {
        0 => Ok(question),
        _ => Err(io::Error::last_os_error()),
    }
}
