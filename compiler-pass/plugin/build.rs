//! Compiles the C++ bridge against LLVM's headers. LLVM itself is not linked.

use std::process::Command;

const LLVM_MAJOR: &str = "22";

fn main() {
    println!("cargo::rerun-if-changed=bridge");
    println!("cargo::rerun-if-env-changed=LLVM_CONFIG");
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .flags(["-isystem", &llvm_include_dir(), "-fno-exceptions", "-fno-rtti"])
        // The compilers that load the plugin are built without LLVM's assertions.
        .define("NDEBUG", None)
        .opt_level(1)
        .debug(false)
        .file("bridge/bridge.cpp")
        .compile("bridge");
}

fn llvm_include_dir() -> String {
    let candidates = match std::env::var("LLVM_CONFIG") {
        Ok(chosen) => vec![chosen],
        Err(_) => vec![format!("llvm-config-{LLVM_MAJOR}"), "llvm-config".into()],
    };
    let ask = |program: &String| {
        let output = Command::new(program).args(["--version", "--includedir"]).output().ok()?;
        let (version, directory) = str::from_utf8(&output.stdout).ok()?.split_once('\n')?;
        let has_headers = std::path::Path::new(directory.trim()).join("llvm/Pass.h").exists();
        (has_headers && version.split('.').next()? == LLVM_MAJOR)
            .then(|| directory.trim().to_owned())
    };
    candidates.iter().find_map(ask).unwrap_or_else(|| {
        eprintln!(
            "Concord needs the headers of LLVM {LLVM_MAJOR} (Debian: llvm-{LLVM_MAJOR}-dev), and \
             tried {candidates:?}. Install them, or set LLVM_CONFIG to their llvm-config."
        );
        std::process::exit(1)
    })
}
