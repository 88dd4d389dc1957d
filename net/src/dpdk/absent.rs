//! A stand-in for `Host` in a build without the `dpdk` feature.

#![allow(missing_docs, reason = "host.rs documents each of these")]

use std::net::Ipv4Addr;

use super::{Config, Datagram, Discard, Error, Station, Unsent};

pub struct Host(std::convert::Infallible);

pub fn open(_: &Config, _: usize) -> Result<Vec<Host>, Error> {
    Err(Error::Usage("--dpdk needs a build with the `dpdk` feature, and this one lacks it".into()))
}

impl Host {
    pub fn describe(&self) -> String {
        match self.0 {}
    }

    pub fn receive(&mut self, _: impl FnMut(Result<Datagram<'_>, Discard>)) -> usize {
        match self.0 {}
    }

    pub fn push(&mut self, _: u16, _: &Station, _: &[u8]) -> Result<(), Unsent> {
        match self.0 {}
    }

    pub fn flush(&mut self) -> usize {
        match self.0 {}
    }

    pub fn discard_unsent(&mut self) -> usize {
        match self.0 {}
    }

    pub fn resolve(&mut self, _: Ipv4Addr, _: std::time::Duration) -> Option<[u8; 6]> {
        match self.0 {}
    }

    pub fn missed(&self) -> u64 {
        match self.0 {}
    }
}
