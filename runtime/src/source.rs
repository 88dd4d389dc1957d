//! Where a server's requests come from.

use std::sync::Arc;

use concord_fast_path::{Screen, xdp};
use concord_net::Transport;
use concord_net::replay::{Injector, Screened};

use crate::network::Ports;
use crate::plan::Plan;
use crate::stats::Counters;
use crate::{Error, Options};

/// It is settled before the application's set-up, which may be slow.
pub(crate) enum Source {
    Replay(Injector),
    Network(Ports),
}

/// A source that is ready to be served.
#[derive(Default)]
pub(crate) struct Opened {
    /// One for each dispatcher.
    pub(crate) transports: Vec<Box<dyn Transport>>,
    /// Lines to log once the server is ready.
    pub(crate) announcements: Vec<String>,
    pub(crate) xdp: Option<xdp::Attachment>,
}

impl Source {
    pub(crate) fn choose(options: &Options, plan: &Plan) -> Result<Self, Error> {
        match (Injector::from_env().map_err(Error::usage)?, options.network.has_listeners()) {
            (Some(injector), false) => Ok(Self::Replay(injector)),
            (None, true) => Ports::open(&options.network, plan.dispatchers).map(Self::Network),
            (Some(_), true) => {
                Err(Error::usage("a replay uses no network: start the server without an address"))
            }
            (None, false) => Err(Error::usage(
                "this server has no source of requests: give it an address, such as `--tcp 9000`, or \
                 start it with `concord load --workload W --rate R -- SERVER`",
            )),
        }
    }

    pub(crate) fn open(
        self,
        options: &Options,
        plans: &[Plan],
        counters: &[Arc<Counters>],
    ) -> Result<Opened, Error> {
        let fast_path = options.fast_path.as_ref();
        match self {
            Self::Replay(injector) => {
                let transport = |injector| match fast_path {
                    Some(fast_path) => Box::new(Screened(injector, Screen::new(fast_path))) as _,
                    None => Box::new(injector) as _,
                };
                let injectors = injector.split(plans.len()).map_err(Error::usage)?;
                Ok(Opened {
                    transports: injectors.into_iter().map(transport).collect(),
                    ..Opened::default()
                })
            }
            Self::Network(mut ports) => {
                let xdp = fast_path.and_then(|rules| {
                    ports.attach_xdp(rules, &options.network.xdp, plans[0].max_request)
                });
                let announcements = std::mem::take(&mut ports.announcements);
                let dispatcher = |(plan, counters): (&Plan, &Arc<Counters>)| {
                    (
                        plan.network.as_ref().expect("ports come with limits").limits,
                        counters.sockets.clone(),
                    )
                };
                let sockets = ports.into_transports(
                    plans.iter().zip(counters).map(dispatcher).collect(),
                    fast_path,
                );
                let sockets = sockets.map_err(Error::system("set up the sockets"))?;
                Ok(Opened {
                    transports: sockets.into_iter().map(|one| Box::new(one) as _).collect(),
                    announcements,
                    xdp,
                })
            }
        }
    }
}
