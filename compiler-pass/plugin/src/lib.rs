//! The LLVM plugin that makes code preemptible.
//!
//! It runs after all optimisation. For each function, callees first, it builds a model, lets
//! `concord-placement` choose, emits the probes, and verifies the result.

mod callees;
mod cost;
mod count;
mod emit;
mod llvm;
mod memory;
mod model;
mod pass;
mod record;

use std::ffi::CStr;

use concord_pass_interface::{LinkTime, Settings};

use crate::llvm::{Analyses, Module};

/// Code that waits for its probes refers to this until it has them. Nothing defines it, so a linker
/// without the plugin fails, and its message is the name.
const PROBES_PENDING: &CStr = c"concord_error__link_lto_objects_with_concord_cc_and_flto";

/// Called by the bridge for each module.
#[unsafe(no_mangle)]
extern "C" fn concord_run(module: Module, analyses: Analyses, link_time_follows: bool) {
    let target = module.target();
    if !(target.starts_with("x86_64-")
        && ["-linux-gnu", "-linux"].iter().any(|ending| target.ends_with(ending)))
    {
        return eprintln!("warning: Concord adds no probes to code for {target}");
    }
    match LinkTime::from_env().filter(|_| link_time_follows) {
        // rustc leaves `#![no_builtins]` crates out of link-time optimisation.
        Some(LinkTime::Certain)
            if !module
                .functions()
                .any(|function| function.is_emitted() && function.has_mark("no-builtins")) => {}
        Some(LinkTime::Expected) => module.require_symbol(PROBES_PENDING),
        _ => {
            module.stop_requiring_symbol(PROBES_PENDING);
            if let Err(message) =
                Settings::from_env().and_then(|settings| instrument(module, analyses, &settings))
            {
                module.fail(&message);
            }
        }
    }
}

fn instrument(module: Module, analyses: Analyses, settings: &Settings) -> Result<(), String> {
    let sites = settings.counts.then(|| count::find_sites(module, analyses));
    let mut records = pass::run(module, analyses, settings);
    sites.inspect(|sites| count::emit(module, sites));
    let Some(path) = &settings.report else { return Ok(()) };
    record::add_aliases(module, &mut records);
    record::append(path, &records)
        .map_err(|error| format!("cannot write the probe report {}: {error}", path.display()))
}
