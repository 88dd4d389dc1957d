//! A stand-in for the kernel's side in a build without the `xdp` feature.

use std::net::SocketAddr;

use crate::FastPath;
use crate::hits::KernelHits;
use crate::tables::Change;

/// Without the feature, nothing is ever attached.
pub enum Attachment {}

/// Says that the feature is missing.
pub fn attach(
    _: &FastPath,
    _: &[String],
    _: &[SocketAddr],
    _: usize,
) -> Result<Attachment, String> {
    Err("this server was built without the `xdp` feature".into())
}

pub(crate) enum Kernel {}

impl Kernel {
    pub(crate) fn pause_and_apply(&mut self, _: &Change) -> Attachment {
        match *self {}
    }

    pub(crate) fn rule_hits(&self, _: usize) -> KernelHits {
        match *self {}
    }

    pub(crate) fn key_hits(&self, _: usize, _: &[u8]) -> u64 {
        match *self {}
    }
}
