//! What a turn costs apart from the decision: the switch, and the queues between two cores.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use concord::{Options, Runtime};
use concord_base::sync;
use criterion::Criterion;

#[path = "../../runtime/src/cores/link.rs"]
#[allow(dead_code, reason = "recalls are too rare to matter")]
mod link;

/// A request that yields leaves its context, goes through the scheduler and is entered again.
fn switch(criterion: &mut Criterion) {
    let runtime = Runtime::start(&Options::default().workers(0).quantum(None))
        .expect("the options are valid");
    let yields = |count| {
        let start = Instant::now();
        (0..count).for_each(|_| std::thread::yield_now());
        start.elapsed()
    };
    criterion.bench_function("switch/yield and resume", |bencher| {
        bencher.iter_custom(|count| {
            pollster::block_on(runtime.spawn(move || yields(count))).expect("it does not panic")
        });
    });
}

/// The time for each order and its report, with `depth` of them under way.
fn queues(criterion: &mut Criterion, depth: usize) {
    let ((mut dispatcher, mut worker), is_over) =
        (link::link::<u64, u64>(depth), &AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while !is_over.load(Relaxed) {
                worker.receive().into_iter().for_each(|order| worker.send(order));
            }
        });
        (0..depth).for_each(|_| dispatcher.send(0));
        criterion.bench_function(&format!("queues/depth {depth}"), |bencher| {
            bencher.iter(|| {
                let report = std::iter::repeat_with(|| dispatcher.receive()).flatten().next();
                dispatcher.send(report.unwrap_or_default());
            });
        });
        is_over.store(true, Relaxed);
    });
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    switch(&mut criterion);
    [1, 2].into_iter().for_each(|depth| queues(&mut criterion, depth));
    criterion.final_summary();
}
