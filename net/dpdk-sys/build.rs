//! Finds the system's DPDK, and compiles the shim against it.

fn main() {
    println!("cargo::rerun-if-changed=shim.c");
    #[cfg(feature = "link")]
    link();
}

#[cfg(feature = "link")]
fn link() {
    let dpdk =
        pkg_config::Config::new().atleast_version("22.11").cargo_metadata(false).probe("libdpdk");
    let dpdk = dpdk.unwrap_or_else(|error| {
        panic!("the `dpdk` feature needs DPDK: install libdpdk-dev\n{error}")
    });
    // The two flags are those of libdpdk.pc that the pkg-config crate leaves out.
    let mut shim = cc::Build::new();
    shim.file("shim.c").includes(&dpdk.include_paths).opt_level(2);
    shim.flags(["-include", "rte_config.h", "-march=corei7"]).compile("concord_dpdk_shim");
    for directory in &dpdk.link_paths {
        println!("cargo::rustc-link-search=native={}", directory.display());
    }
    // Only DPDK's core libraries are linked. It loads the drivers itself when it starts.
    for library in include_str!("libraries").split_whitespace() {
        println!("cargo::rustc-link-lib=dylib={library}");
    }
}
