//! A server for whichever programs were chosen by feature. Each does a few milliseconds of work.

#![allow(dead_code, unused_imports, unused_macros, reason = "what is used depends on the features")]

mod compression;
mod engines;
mod kernels;
mod parsers;
mod untuned;

use concord_probe_benchmark::Program;

/// Pairs each feature that is on with its program.
macro_rules! programs {
    ($($feature:literal => $program:path,)*) => {
        &[$(#[cfg(feature = $feature)] ($feature, $program as Program),)*]
    };
}

fn main() -> std::process::ExitCode {
    concord_probe_benchmark::serve(programs! {
        "leveldb" => engines::leveldb,
        "sqlite" => engines::sqlite,
        "lua" => engines::lua,
        "zstd" => compression::zstd,
        "zlib" => compression::zlib,
        "bzip2" => compression::bzip2,
        "lz4" => compression::lz4,
        "xz" => compression::xz,
        "miniz_oxide" => compression::miniz_oxide,
        "regex" => parsers::regex,
        "serde_json" => parsers::serde_json,
        "pulldown-cmark" => parsers::pulldown_cmark,
        "quickjs" => untuned::quickjs,
        "pcre2" => untuned::pcre2,
        "brotli" => untuned::brotli,
        "roxmltree" => untuned::roxmltree,
        "histogram" => kernels::histogram,
        "matrix-product" => kernels::matrix_product,
        "k-means" => kernels::k_means,
        "byte-scan" => kernels::byte_scan,
        "pointer-chase" => kernels::pointer_chase,
        "recursion" => kernels::recursion,
    })
}
