//! The LLVM plugin that makes code preemptible.
//!
//! It runs after all optimisation. For each function, callees first, it builds a [`model`], lets
//! `concord-placement` choose, [`emit`]s the probes, and verifies the result.

mod callees;
mod cost;
mod emit;
mod llvm;
mod model;
mod pass;
mod settings;

/// Called by the bridge for each module. If link-time optimisation follows, the pass waits for
/// that: probes would keep it from inlining and vectorising.
#[unsafe(no_mangle)]
extern "C" fn concord_run(module: llvm::Module, analyses: llvm::Analyses, link_time_follows: bool) {
    let target = module.target();
    if !(target.starts_with("x86_64-") && target.ends_with("-linux-gnu")) {
        eprintln!("warning: Concord adds no probes to code for {target}");
    } else if !link_time_follows {
        pass::run(module, analyses, settings::Settings::from_env());
    }
}
