//! Shows on standard error what a running experiment is doing, and lets Ctrl-C end it.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};

use concord_base::stop_signals;
use concord_loadgen::{Event, Observer};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// The first SIGINT or SIGTERM ends the experiment, and a second one the process.
pub(crate) fn observer() -> io::Result<Observer<'static>> {
    static INTERRUPTION: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
    stop_signals::handle(&INTERRUPTION)?;
    Ok(Observer::new(&INTERRUPTION, progress_bar()).following_latency(io::stderr().is_terminal()))
}

/// The bar shows only on a terminal, and is cleared when the observer is dropped. It is redrawn only on
/// events, because a thread that redrew it periodically would take a core from the server.
fn progress_bar() -> impl FnMut(Event<'_>) {
    let style = ProgressStyle::with_template("{prefix:24} [{bar:12}] {wide_msg}")
        .expect("the template is valid")
        .progress_chars("=> ");
    let bar = ProgressBar::new(1).with_style(style).with_finish(ProgressFinish::AndClear);
    let mut last_point = String::new();
    move |event| match event {
        Event::Stage(stage) => {
            bar.set_position(0);
            bar.set_prefix(stage.to_owned());
        }
        Event::Progress { answered, total, latest } => {
            bar.update(|state| {
                state.set_len(total);
                state.set_pos(answered);
            });
            if let Some(latest) = latest {
                bar.set_message(format!("{}{last_point}", latest.brief()));
            }
        }
        Event::ServerOutput(line) => {
            // A closed standard error is no reason to lose the result.
            let _ = bar.suspend(|| writeln!(io::stderr(), "{line}"));
        }
        Event::Point(point) => {
            last_point = format!("; last: {point}");
            bar.set_message(format!("last: {point}"));
        }
        _ => {}
    }
}
