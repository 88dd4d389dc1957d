//! How large a schedule will be, before it is made.

use concord_base::Nanos;
use concord_net::replay::MAX_SCHEDULE_BYTES;
use concord_net::synthetic::MESSAGE_BYTES;

use crate::rate::seconds;
use crate::workload::{Class, Payload, Protocol, Shape};
use crate::{Rate, Workload};

/// What a schedule spends on each request besides its payload and reply.
const BOOKKEEPING_BYTES: f64 = 48.0;
/// Of a longer value, only this much is checked.
pub(super) const KEPT_VALUE_BYTES: u64 = 256;
/// Enough for a key-value reply without a value.
pub(super) const TOTALS_BYTES: usize = 17;
/// A key of unknown size, and what comes before any key.
const KEY_BYTES: u64 = 24;
const KEY_HEADER_BYTES: u64 = 5;

/// About the highest rate at which a run of `duration` fits in a schedule.
pub(super) fn highest_rate(workload: &Workload, duration: Nanos) -> Rate {
    Rate(MAX_SCHEDULE_BYTES as f64 / Size::of_request(workload).total() / seconds(duration))
}

/// An estimate of what some requests take in a schedule.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub(super) requests: f64,
    pub(super) payload_bytes: f64,
    reply_bytes: f64,
}

impl Size {
    /// The mean for one timed request.
    pub(super) fn of_request(workload: &Workload) -> Self {
        let key = key_bytes(workload);
        let of_class = |class: &Class| match &class.shape {
            Shape::Work(_) => [MESSAGE_BYTES as f64; 2],
            Shape::Keyed { verb, amount, .. } => {
                let read = if verb.reads_value() { value_room(workload) } else { TOTALS_BYTES };
                [key + if verb.writes_value() { amount.mean } else { 0.0 }, read as f64]
            }
            Shape::ScanAll => [key, TOTALS_BYTES as f64],
            Shape::OneOf { payloads, .. } => {
                let payloads = &workload.payloads()[payloads.clone()];
                let mean = |size: fn(&Payload) -> usize| {
                    payloads.iter().map(size).sum::<usize>() as f64 / payloads.len() as f64
                };
                [mean(|one| one.bytes.longest()), mean(Payload::expected_bytes)]
            }
        };
        let [payload_bytes, reply_bytes] = [0, 1]
            .map(|part| workload.mean(workload.classes.iter().map(|class| of_class(class)[part])));
        Self { requests: 1.0, payload_bytes, reply_bytes }
    }

    pub(super) fn of_preload(workload: &Workload) -> Self {
        match &workload.protocol {
            Protocol::Synthetic => Self::default(),
            Protocol::KeyValue(keys) => {
                let payload_bytes = key_bytes(workload) + keys.value_size.mean;
                Self::default().plus(
                    keys.count as f64,
                    Self { requests: 1.0, payload_bytes, reply_bytes: TOTALS_BYTES as f64 },
                )
            }
            Protocol::Opaque { payloads, preload, keys } => {
                payloads[..*preload].iter().fold(Self::default(), |sum, one| {
                    let each = Self {
                        requests: 1.0,
                        payload_bytes: one.bytes.longest() as f64,
                        reply_bytes: one.expected_bytes() as f64,
                    };
                    sum.plus(if one.has_key() { *keys as f64 } else { 1.0 }, each)
                })
            }
        }
    }

    pub(super) fn plus(self, count: f64, each: Self) -> Self {
        Self {
            requests: self.requests + count * each.requests,
            payload_bytes: self.payload_bytes + count * each.payload_bytes,
            reply_bytes: self.reply_bytes + count * each.reply_bytes,
        }
    }

    pub(super) fn total(self) -> f64 {
        self.requests * BOOKKEEPING_BYTES + self.payload_bytes + self.reply_bytes
    }
}

fn key_bytes(workload: &Workload) -> f64 {
    (KEY_HEADER_BYTES + workload.key_space().and_then(|keys| keys.key_bytes()).unwrap_or(KEY_BYTES))
        as f64
}

pub(super) fn value_room(workload: &Workload) -> usize {
    1 + workload.value_sizes().1.min(KEPT_VALUE_BYTES) as usize
}
