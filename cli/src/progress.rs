//! Shows on standard error what a running experiment is doing.

use std::io::{self, Write};

use concord_loadgen::Event;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// The bar shows only on a terminal, and goes when the observer is dropped. It is drawn on events
/// alone: a ticking thread would take a core from the server.
pub(crate) fn observer() -> impl FnMut(Event<'_>) {
    let style = ProgressStyle::with_template("{prefix:32} [{bar:24}] {wide_msg}")
        .expect("the template is valid")
        .progress_chars("=> ");
    let bar = ProgressBar::new(1).with_style(style).with_finish(ProgressFinish::AndClear);
    move |event| match event {
        Event::Stage(stage) => {
            bar.set_position(0);
            bar.set_prefix(stage.to_owned());
        }
        Event::Progress { answered, total } => bar.update(|state| {
            state.set_len(total);
            state.set_pos(answered);
        }),
        Event::ServerOutput(line) => {
            // A closed standard error is no reason to lose the result.
            let _ = bar.suspend(|| writeln!(io::stderr(), "{line}"));
        }
        Event::Point(point) => bar.set_message(format!("last: {point}")),
        _ => {}
    }
}
