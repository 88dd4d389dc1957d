//! The few functions of DPDK 22.11 or later that Concord uses. Those named `rte_` are DPDK's own, and are
//! documented there. The others are in `shim.c`. An `int` below zero is a negated error number.

#![cfg(feature = "link")]
#![allow(missing_docs, reason = "DPDK documents its own functions")]

use std::ffi::{c_char, c_int, c_uint, c_void};

/// `RTE_MBUF_DEFAULT_BUF_SIZE`.
pub const BUFFER_BYTES: u16 = 2048 + 128;

/// `struct rte_mbuf`.
#[repr(C)]
pub struct Buffer([u8; 0]);

/// `struct rte_mempool`.
#[repr(C)]
pub struct Mempool([u8; 0]);

/// The contents of a buffer's first segment.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Bytes {
    pub start: *const u8,
    pub len: usize,
}

pub type Alarm = unsafe extern "C" fn(*mut c_void);

unsafe extern "C" {
    pub fn rte_eal_init(argc: c_int, argv: *mut *mut c_char) -> c_int;
    pub fn rte_eal_alarm_set(micros: u64, function: Alarm, argument: *mut c_void) -> c_int;
    pub fn rte_eal_alarm_cancel(function: Alarm, argument: *mut c_void) -> c_int;
    pub fn rte_eth_dev_count_avail() -> u16;
    pub fn rte_eth_find_next(port: u16) -> u16;
    pub fn rte_eth_dev_socket_id(port: u16) -> c_int;
    pub fn rte_eth_macaddr_get(port: u16, address: *mut [u16; 3]) -> c_int;
    pub fn rte_eth_dev_stop(port: u16) -> c_int;
    pub fn rte_eth_dev_close(port: u16) -> c_int;
    pub fn rte_pktmbuf_pool_create(
        name: *const c_char,
        buffers: c_uint,
        cached: c_uint,
        private_bytes: u16,
        buffer_bytes: u16,
        socket: c_int,
    ) -> *mut Mempool;

    /// This thread's `rte_errno`.
    pub safe fn concord_dpdk_errno() -> c_int;
    /// Gives the name of the port's driver, and how many pairs of queues it can have.
    pub fn concord_dpdk_describe(
        port: u16,
        driver: *mut *const c_char,
        max_queues: *mut u16,
    ) -> c_int;
    /// Starts the port with a pair of queues for each of `pools`, and spreads clients over them if it can.
    pub fn concord_dpdk_start(
        port: u16,
        queues: u16,
        pools: *const *mut Mempool,
        descriptors: u16,
    ) -> c_int;
    /// Whether its link is up.
    pub fn concord_dpdk_is_up(port: u16) -> bool;
    /// How many frames the device has dropped because they were not taken in time.
    pub fn concord_dpdk_missed(port: u16) -> u64;
    /// `rte_eth_rx_burst`, which also says where each buffer's bytes are.
    pub fn concord_dpdk_receive(
        port: u16,
        queue: u16,
        buffers: *mut *mut Buffer,
        frames: *mut Bytes,
        room: u16,
    ) -> u16;
    /// Takes a buffer for a frame of `len` bytes, and returns their start, or null if there is none.
    pub fn concord_dpdk_allocate(
        queue: u16,
        pool: *mut Mempool,
        len: u16,
        buffer: *mut *mut Buffer,
    ) -> *mut u8;
    /// Gives buffers back to the queue's pool.
    pub fn concord_dpdk_free(queue: u16, buffers: *mut *mut Buffer, count: u16);
    /// `rte_eth_tx_burst`.
    pub fn concord_dpdk_send(port: u16, queue: u16, buffers: *mut *mut Buffer, count: u16) -> u16;
}
