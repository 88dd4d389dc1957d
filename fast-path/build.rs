//! Compiles the XDP program, with the `xdp` feature.

use std::env;
use std::path::Path;
use std::process::Command;

const SOURCE: &str = "src/xdp/program.c";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    if env::var_os("CARGO_FEATURE_XDP").is_none() {
        return;
    }
    let object = Path::new(&env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("program.o");
    // Not `CC`, which may be GCC or add probes.
    let compile = |clang| {
        let mut clang = Command::new(clang);
        clang.args(["--target=bpfel", "-mcpu=v3", "-O2", "-g", "-Wall", "-fno-strict-aliasing"]);
        clang
            .args(["-I/usr/include/x86_64-linux-gnu", "-c", SOURCE, "-o"])
            .arg(&object)
            .status()
            .ok()
    };
    let status = ["clang-22", "clang"].into_iter().find_map(compile);
    assert!(
        status.is_some_and(|status| status.success()),
        "the `xdp` feature needs clang and libbpf's headers: install clang-22 and libbpf-dev"
    );
}
