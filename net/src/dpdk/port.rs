//! Starting DPDK and its device, and stopping them.

use std::ffi::{CStr, CString, c_int};
use std::sync::Arc;
use std::time::Duration;
use std::{io, ptr};

use concord_dpdk_sys as sys;

use super::burst_lock::BurstLock;
use super::{Config, Error};

const MAX_DESCRIPTORS: u32 = 2_048;
const MAX_CACHED: u32 = 256;
const MEMIF: &str = "net_memif";

/// DPDK's Environment Abstraction Layer, which is running.
struct Eal;

pub(super) struct Port {
    pub(super) id: u16,
    pub(super) driver: String,
    pub(super) mac: [u8; 6],
    /// One for each pair of queues.
    pub(super) pools: Vec<*mut sys::Mempool>,
    lock: Option<Arc<BurstLock>>,
    _eal: Eal,
}

// SAFETY: any thread may use DPDK's pools and control functions. Only `drop` could race with those, and it
// has exclusive access.
unsafe impl Send for Port {}
// SAFETY: as above.
unsafe impl Sync for Port {}

impl Eal {
    fn start(arguments: &str) -> Result<Self, Error> {
        let unreadable =
            |why: &dyn std::fmt::Display| Error::Usage(format!("cannot read --eal: {why}"));
        let words = shell_words::split(arguments).map_err(|why| unreadable(&why))?;
        let words = std::iter::once("concord".into()).chain(words).map(CString::new);
        let words = words.collect::<Result<Vec<_>, _>>().map_err(|why| unreadable(&why))?;
        let count = words.len() as c_int;
        let start = move || {
            // The arguments are leaked, because DPDK keeps pointers into them.
            let pointers: Vec<_> =
                words.into_iter().map(CString::into_raw).chain([ptr::null_mut()]).collect();
            // SAFETY: the array holds `count` C strings, which are never freed.
            let taken = unsafe { sys::rte_eal_init(count, pointers.leak().as_mut_ptr()) };
            if taken < 0 { Err(sys::concord_dpdk_errno()) } else { Ok(taken) }
        };
        // Start DPDK on a thread of its own. It pins the calling thread to one core, and any thread started
        // from that one would inherit the pinning.
        match std::thread::spawn(start).join().expect("it does not panic") {
            Ok(taken) => {
                // DPDK is running now, so its ports must be closed even if the arguments are refused.
                let eal = Self;
                if taken != count - 1 {
                    return Err(Error::Usage(
                        "--eal has a word that is no option of DPDK's".into(),
                    ));
                }
                Ok(eal)
            }
            Err(libc::EINVAL) => {
                Err(Error::Usage("DPDK refused the arguments in --eal, as it says above".into()))
            }
            Err(libc::EALREADY) => Err(Error::Usage("DPDK starts only once in a process".into())),
            Err(number) => Err(Error::Failed(format!(
                "DPDK did not start, as it says above ({}). Without huge pages and a card, --eal needs `--no-huge --no-pci`",
                io::Error::from_raw_os_error(number)
            ))),
        }
    }
}

/// Closes the ports that are left, but keeps DPDK's memory until the process ends: `rte_eal_cleanup` would unmap it
/// under DPDK's interrupt thread, which nothing stops.
impl Drop for Eal {
    fn drop(&mut self) {
        // SAFETY: a `Port` owns this `Eal`, so no port is in use any more. The ports that are left were never started.
        unsafe {
            for _ in 0..sys::rte_eth_dev_count_avail() {
                sys::rte_eth_dev_close(sys::rte_eth_find_next(0));
            }
        }
    }
}

impl Port {
    pub(super) fn start(config: &Config, queues: usize) -> Result<Self, Error> {
        let eal = Eal::start(&config.eal)?;
        let mut port = Self {
            id: only_port(&eal)?,
            driver: String::new(),
            mac: [0; _],
            pools: Vec::new(),
            lock: None,
            _eal: eal,
        };
        let (mut driver, mut max_queues, mut mac) = (ptr::null(), 0, [0; 3]);
        // SAFETY: the port exists, the pointers are to what each call fills in, and the name is a C string.
        unsafe {
            check("look at", sys::concord_dpdk_describe(port.id, &mut driver, &mut max_queues))?;
            check("look at", sys::rte_eth_macaddr_get(port.id, &mut mac))?;
            port.driver = CStr::from_ptr(driver).to_string_lossy().into();
            port.mac = bytemuck::cast(mac);
        }
        check_queues(&port.driver, queues, max_queues.into())?;
        port.pools = (0..queues)
            .map(|queue| port.make_pool(queue, config.buffers))
            .collect::<Result<_, _>>()?;
        // A card keeps a buffer for each descriptor, in both directions.
        let descriptors = MAX_DESCRIPTORS.min(1 << (config.buffers / 3).ilog2()) as u16;
        // SAFETY: there is a pool for each of `queues`.
        let result = unsafe {
            sys::concord_dpdk_start(port.id, queues as u16, port.pools.as_ptr(), descriptors)
        };
        match (check("start", result), port.driver == MEMIF) {
            (Ok(()), is_memif) => port.lock = is_memif.then(|| BurstLock::install(port.id)),
            // memif's error number says nothing about the cause.
            (Err(_), true) => {
                return Err(Error::Failed(
                    "cannot start memif: one side needs `role=server`, and must be listening first"
                        .into(),
                ));
            }
            (Err(error), false) => {
                return Err(Error::Failed(format!(
                    "{error}. Some drivers need more --dpdk-buffers"
                )));
            }
        }
        Ok(port)
    }

    /// Runs a burst, unless the driver is busy for longer than `timeout`.
    #[inline]
    pub(super) fn burst(&self, timeout: Duration, burst: impl FnOnce() -> u16) -> usize {
        match &self.lock {
            Some(lock) => lock.try_lock(timeout).map_or(0, |_guard| burst()).into(),
            None => burst().into(),
        }
    }

    fn make_pool(&self, queue: usize, buffers: u32) -> Result<*mut sys::Mempool, Error> {
        let name = CString::new(format!("concord{queue}")).expect("it has no zero");
        // SAFETY: the port exists, and the name is a C string.
        let pool = unsafe {
            sys::rte_pktmbuf_pool_create(
                name.as_ptr(),
                buffers,
                MAX_CACHED.min(buffers / 4),
                0,
                sys::BUFFER_BYTES,
                sys::rte_eth_dev_socket_id(self.id),
            )
        };
        if pool.is_null() {
            return Err(Error::Failed(format!(
                "cannot make a pool of {buffers} buffers for each queue ({}): give DPDK more memory, as with `-m 512` in --eal",
                io::Error::from_raw_os_error(sys::concord_dpdk_errno())
            )));
        }
        Ok(pool)
    }

    pub(super) fn missed(&self) -> u64 {
        // SAFETY: the port exists.
        unsafe { sys::concord_dpdk_missed(self.id) }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        // SAFETY: every user of a queue holds an `Arc` of this port, so no queue is in use any more.
        let close = || unsafe {
            sys::rte_eth_dev_stop(self.id);
            sys::rte_eth_dev_close(self.id);
        };
        match &self.lock {
            Some(lock) => lock.retire(close),
            None => close(),
        }
    }
}

fn check_queues(driver: &str, queues: usize, available: usize) -> Result<(), Error> {
    let problem = match driver {
        // If the peer has fewer queues, memif makes the extra ones read the first queue's ring.
        MEMIF if queues > 1 => "memif serves one dispatcher only".to_owned(),
        // The kernel spreads packets over all of the port's queues, even those that nothing reads.
        "net_af_packet" if queues != available => format!(
            "af_packet needs a pair of queues for each dispatcher, and no more: give it `qpairs={queues}`"
        ),
        _ if queues > available => format!(
            "each of {queues} dispatchers needs a pair of queues, and this {driver} port has {available}"
        ),
        _ => return Ok(()),
    };
    Err(Error::Usage(problem))
}

fn only_port(_: &Eal) -> Result<u16, Error> {
    // SAFETY: DPDK is running.
    match unsafe { (sys::rte_eth_dev_count_avail(), sys::rte_eth_find_next(0)) } {
        (1, id) => Ok(id),
        (0, _) => Err(Error::Failed(
            "DPDK found no port: name one in --eal, as with `--vdev net_af_packet0,iface=NAME`. If you did, DPDK says \
             above what is wrong with it"
                .into(),
        )),
        (count, _) => Err(Error::Usage(format!("DPDK found {count} ports: choose one in --eal, with `-a` or `--no-pci`"))),
    }
}

fn check(action: &str, result: c_int) -> Result<(), Error> {
    if result >= 0 {
        return Ok(());
    }
    Err(Error::Failed(format!(
        "cannot {action} DPDK's port: {}",
        io::Error::from_raw_os_error(-result)
    )))
}
