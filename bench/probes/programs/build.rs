//! Compiles the kernels whose features are on.

fn main() {
    println!("cargo::rerun-if-changed=kernels");
    for feature in std::env::var("CARGO_CFG_FEATURE").unwrap_or_default().split(',') {
        let source = format!("kernels/{feature}.c");
        if std::path::Path::new(&source).exists() {
            cc::Build::new().file(source).compile(feature);
        }
    }
}
