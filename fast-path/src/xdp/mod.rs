//! The rules in the kernel. `program.c` interprets them, from maps that [`Kernel`] keeps up to date.

mod interface;
mod kernel;
mod layout;
mod links;

use std::collections::BTreeSet;
use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;

use aya::EbpfLoader;
use aya::programs::{Xdp, XdpMode};

use self::interface::Interface;
pub(crate) use self::kernel::Kernel;
use self::layout::MAX_ENDPOINTS;
use crate::FastPath;

static PROGRAM: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/program.o"));

/// Keeps the program attached to its interfaces, until this is dropped or the process ends in any way.
pub struct Attachment {
    fast_path: FastPath,
}

/// Runs the rules on what comes through `interfaces` for the UDP sockets at `addresses`, for requests of up
/// to `max_request` bytes. The error says why they cannot run there.
pub fn attach(
    fast_path: &FastPath,
    interfaces: &[String],
    addresses: &[SocketAddr],
    max_request: usize,
) -> Result<Attachment, String> {
    let interfaces = BTreeSet::from_iter(interfaces)
        .into_iter()
        .map(|name| Interface::find(name))
        .collect::<Result<Vec<_>, _>>()?;
    let mut endpoints = Vec::new();
    for interface in &interfaces {
        endpoints.extend(interface.endpoints(addresses)?);
    }
    if endpoints.len() > MAX_ENDPOINTS {
        return Err(format!(
            "it can serve {MAX_ENDPOINTS} addresses, and there are {}",
            endpoints.len()
        ));
    }
    let mut writer = fast_path.lock();
    if writer.kernel.is_some() {
        return Err("another server already runs this fast path in the kernel".into());
    }
    let start = || -> Result<_, Box<dyn Error>> {
        let mut program = EbpfLoader::new().btf(None).load(PROGRAM)?;
        let xdp: &mut Xdp =
            program.program_mut("apply_rules").expect("it is in the object").try_into()?;
        xdp.load()?;
        // Until it has its maps' contents, the program passes everything on.
        let mut links = Vec::new();
        for &Interface { index, mode, .. } in &interfaces {
            // Fall back to generic mode if the driver refuses the program, as it may with a large MTU.
            let id = xdp
                .attach_to_if_index(index, mode)
                .or_else(|_| xdp.attach_to_if_index(index, XdpMode::Skb))?;
            links.push(xdp.take_link(id)?.try_into()?);
        }
        Ok((Kernel::new(&mut program, &endpoints, max_request, &writer.tables())?, links))
    };
    let (kernel, links) = start().map_err(|error| explain(&*error))?;
    links::keep(writer.tables().owner, links);
    writer.kernel = Some(kernel);
    Ok(Attachment { fast_path: fast_path.clone() })
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let mut writer = self.fast_path.lock();
        links::close(writer.tables().owner);
        let kernel = writer.kernel.take().expect("it was attached");
        for named in &writer.tables().rules {
            named.counters.absorb(kernel.rule_hits(named.slot));
        }
        for (map, entries) in writer.tables().maps.iter().enumerate() {
            for (key, entry) in entries.iter() {
                entry.hits.fetch_add(kernel.key_hits(map, key), Relaxed);
            }
        }
    }
}

fn explain(error: &(dyn Error + 'static)) -> String {
    let causes = || std::iter::successors(Some(error), |&error| error.source());
    match causes().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error()) {
        Some(libc::EPERM) => "it needs root, or CAP_BPF, CAP_NET_ADMIN and CAP_PERFMON".into(),
        Some(libc::EBUSY | libc::EEXIST) => "the interface already has an XDP program".into(),
        _ => {
            let causes: Vec<_> = causes().map(ToString::to_string).collect();
            format!(
                "the kernel, which must be Linux 5.18 or later, refused it: {}",
                causes.join(": ")
            )
        }
    }
}
