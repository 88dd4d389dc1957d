//! A datagram for each request, through the kernel's sockets.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::time::Duration;

use concord_base::Nanos;
use concord_net::native::MAX_DATAGRAM;
use rustix::io::Errno;

use super::datagrams::{self, Datagrams};
use super::lanes::{Lanes, Socket};
use super::poller::{self, Poller};
use super::{Clock, Layout, Listener, MAX_UNSENT_BYTES, News, Transport, TransportCounts};
use crate::Error;
use crate::network::codec::{Awaited, Codec, Decoder, decode_datagram};
use crate::network::fault::{Fault, unless_blocked};

/// Replies pile up here while the client is stalled. The system may grant less.
const BUFFER_BYTES: usize = 8 << 20;

pub(super) struct Udp<'a> {
    codec: &'a dyn Codec,
    decoder: Box<dyn Decoder>,
    ports: Vec<Port>,
    lanes: Lanes,
    /// The ports that have output to send.
    unsent: Vec<usize>,
    poller: Poller,
    datagrams: Datagrams,
    send_fault: Option<Fault>,
}

struct Port {
    socket: OwnedFd,
    output: Vec<u8>,
    /// The size and the due time of each request in `output`.
    queued: VecDeque<(usize, Option<Nanos>)>,
}

impl Socket for Port {
    fn has_room(&self) -> bool {
        self.output.len() < MAX_UNSENT_BYTES
    }

    fn is_gathering(&self) -> bool {
        !self.queued.is_empty()
    }
}

impl<'a> Udp<'a> {
    pub(super) fn open(
        address: SocketAddr,
        codec: &'a dyn Codec,
        layout: Layout,
    ) -> Result<Self, Fault> {
        let any = if address.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let poller = Poller::new(layout.connections)?;
        let port = |index| {
            let socket = UdpSocket::bind(SocketAddr::new(any, 0))?;
            socket.connect(address)?;
            socket.set_nonblocking(true)?;
            rustix::net::sockopt::set_socket_recv_buffer_size(&socket, BUFFER_BYTES)?;
            poller.add(&socket, index, false)?;
            Ok(Port { socket: socket.into(), output: Vec::new(), queued: VecDeque::new() })
        };
        Ok(Self {
            codec,
            decoder: codec.decoder(),
            ports: (0..layout.connections).map(port).collect::<Result<_, Fault>>()?,
            lanes: Lanes::new(layout),
            unsent: Vec::new(),
            poller,
            datagrams: Datagrams::new(),
            send_fault: None,
        })
    }
}

impl Transport for Udp<'_> {
    fn has_room(&self) -> bool {
        self.lanes.has_room(&self.ports)
    }

    fn queue(
        &mut self,
        class: usize,
        due: Option<Nanos>,
        encode: &mut dyn FnMut(&mut Vec<u8>) -> Awaited,
    ) {
        let index = self.lanes.choose(class, &self.ports);
        let Port { output, queued, .. } = &mut self.ports[index];
        let before = output.len();
        self.unsent.extend((before == 0).then_some(index));
        encode(output);
        queued.push_back((output.len() - before, due));
    }

    fn flush(&mut self, clock: Clock, offered: &mut dyn FnMut(Nanos)) {
        self.unsent.retain(|&index| {
            let Port { socket, output, queued } = &mut self.ports[index];
            while !output.is_empty() {
                let (start, sizes) = (clock.now(), || queued.iter().map(|&(size, _)| size));
                let count = match unless_blocked(self.datagrams.send(socket, output, sizes())) {
                    Ok(Some(count)) => count,
                    Ok(None) => return true,
                    Err(fault) => {
                        self.send_fault = Some(explain_size(fault));
                        // That request is lost, like any that the network drops.
                        1
                    }
                };
                output.drain(..sizes().take(count).sum::<usize>());
                queued
                    .drain(..count)
                    .filter_map(|(_, due)| due)
                    .for_each(|due| offered(start.since(due)));
            }
            false
        });
    }

    fn receive(&mut self, clock: Clock, listener: Listener<'_>) -> Result<(), Fault> {
        if let Some(fault) = self.send_fault.take() {
            listener(News::Fault(fault))?;
        }
        for nth in 0..self.poller.poll()? {
            match unless_blocked(self.datagrams.receive(&self.ports[self.poller.ready(nth)].socket))
            {
                Ok(None) => {}
                Ok(Some(datagrams)) => {
                    let at = clock.now();
                    for datagram in datagrams {
                        listener(News::Reply(
                            decode_datagram(self.codec, &mut *self.decoder, datagram)?,
                            at,
                        ))?;
                    }
                }
                Err(fault) => listener(News::Fault(fault))?,
            }
        }
        Ok(())
    }

    fn wait(&self, limit: Duration) {
        if self.send_fault.is_none() {
            poller::wait(self.ports.iter().map(|port| (&port.socket, port.is_gathering())), limit);
        }
    }

    fn counts(&self) -> TransportCounts {
        let dropped_replies = self.ports.iter().map(|port| datagrams::dropped(&port.socket)).sum();
        TransportCounts { dropped_replies, ..TransportCounts::default() }
    }
}

fn explain_size(fault: Fault) -> Fault {
    match fault {
        Fault::Io(why) if Errno::from_io_error(&why) == Some(Errno::MSGSIZE) => {
            Fault::Explained(Error::Usage(format!(
                "a request is larger than a datagram's {MAX_DATAGRAM} bytes: use tcp://"
            )))
        }
        other => other,
    }
}
