//! Functions of other projects, from the crates that the benchmarks depend on.

use std::path::Path;
use std::time::Instant;

use serde_json::Value;

use super::Lab;
use crate::build;
use crate::run::output_beside_others;

const PCRE2: &str =
    "-DPCRE2_CODE_UNIT_WIDTH=8 -DHAVE_CONFIG_H -DSUPPORT_UNICODE -I@/upstream/include";
const XZ: &str = "-DHAVE_CONFIG_H -I@ -I@/xz/src/common -I@/xz/src/liblzma/api";
/// Lua hides its symbols on ELF, and a hidden one cannot be left undefined.
const LUA: &str = "-U__ELF__";
const LEVELDB: &str = "-DLEVELDB_PLATFORM_POSIX -I@/deps/leveldb -I@/deps/leveldb/include";

/// The function, its crate, its files there, and flags in which `@` is the crate's directory.
const FUNCTIONS: [(&str, &str, &str, &str); 39] = [
    // Faults of the analysis were found and mended with these.
    ("adler32_z", "libz-sys", "src/zlib/adler32.c", ""),
    ("crc32_z", "libz-sys", "src/zlib/crc32.c", ""),
    ("inflate_table", "libz-sys", "src/zlib/inftrees.c", ""),
    ("BZ2_hbMakeCodeLengths", "bzip2-sys", "bzip2-1.0.8/huffman.c", ""),
    ("BZ2_hbCreateDecodeTables", "bzip2-sys", "bzip2-1.0.8/huffman.c", ""),
    ("LZ4_compress_default", "lz4-sys", "liblz4/lib/lz4.c", ""),
    ("LZ4_decompress_safe", "lz4-sys", "liblz4/lib/lz4.c", ""),
    ("XXH32", "lz4-sys", "liblz4/lib/xxhash.c", ""),
    ("lzma_vli_decode", "liblzma-sys", "xz/src/liblzma/common/vli_decoder.c", XZ),
    (
        "_pcre2_valid_utf_8",
        "pcre2-sys",
        "upstream/src/pcre2_valid_utf.c upstream/src/pcre2_tables.c",
        PCRE2,
    ),
    ("utf8_scan", "rquickjs-sys", "quickjs/cutils.c", "-D_GNU_SOURCE"),
    ("lre_case_conv", "rquickjs-sys", "quickjs/libunicode.c", "-D_GNU_SOURCE"),
    ("luaS_hash", "lua-src", "lua-5.4.8/lstring.c", LUA),
    ("HIST_count_simple", "zstd-sys", "zstd/lib/compress/hist.c", ""),
    ("FSE_readNCount", "zstd-sys", "zstd/lib/common/entropy_common.c", ""),
    ("ConsumeDecimalNumber", "leveldb-rs-binding", "deps/leveldb/util/logging.cc", LEVELDB),
    ("adler32_slice", "adler2", "src/lib.rs", "--edition=2021"),
    ("parse_http_date", "httpdate", "src/lib.rs", "--edition=2021"),
    ("parse_chunk_size", "httparse", "src/lib.rs", "--edition=2018"),
    // These were chosen afterwards.
    ("crc32_combine_gen", "libz-sys", "src/zlib/crc32.c", ""),
    ("adler32_combine", "libz-sys", "src/zlib/adler32.c", ""),
    ("BZ2_hbAssignCodes", "bzip2-sys", "bzip2-1.0.8/huffman.c", ""),
    ("BZ2_indexIntoF", "bzip2-sys", "bzip2-1.0.8/bzlib.c", ""),
    ("lzma_vli_encode", "liblzma-sys", "xz/src/liblzma/common/vli_encoder.c", XZ),
    ("lzma_vli_size", "liblzma-sys", "xz/src/liblzma/common/vli_size.c", XZ),
    (
        "_pcre2_ord2utf_8",
        "pcre2-sys",
        "upstream/src/pcre2_ord2utf.c upstream/src/pcre2_tables.c",
        PCRE2,
    ),
    ("_pcre2_strncmp_8", "pcre2-sys", "upstream/src/pcre2_string_utils.c", PCRE2),
    ("utf8_decode_buf16", "rquickjs-sys", "quickjs/cutils.c", "-D_GNU_SOURCE"),
    ("js__pstrcat", "rquickjs-sys", "quickjs/cutils.c", "-D_GNU_SOURCE"),
    ("lre_is_cased", "rquickjs-sys", "quickjs/libunicode.c", "-D_GNU_SOURCE"),
    ("luaO_utf8esc", "lua-src", "lua-5.4.8/lobject.c", LUA),
    ("luaO_ceillog2", "lua-src", "lua-5.4.8/lobject.c", LUA),
    ("XXH64", "lz4-sys", "liblz4/lib/xxhash.c", ""),
    ("FSE_normalizeCount", "zstd-sys", "zstd/lib/compress/fse_compress.c", ""),
    ("Hash", "leveldb-rs-binding", "deps/leveldb/util/hash.cc", LEVELDB),
    ("GetVarint64Ptr", "leveldb-rs-binding", "deps/leveldb/util/coding.cc", LEVELDB),
    ("hamming", "strsim", "src/lib.rs", "--edition=2018"),
    ("levenshtein", "strsim", "src/lib.rs", "--edition=2018"),
    ("split", "shlex", "src/lib.rs", "--edition=2018"),
];

/// A gap is reported in the function's row. A wrong figure fails the test.
#[test]
#[ignore = "scripts/bench functions runs it"]
fn none_is_wrong() {
    let Some(lab) = Lab::new() else { return };
    let manifest = build::source("../Cargo.toml");
    let listed = lab.run(&format!(
        "cargo metadata --format-version 1 --all-features --locked --manifest-path {}",
        manifest.display()
    ));
    let metadata: Value = serde_json::from_str(&listed.stdout).unwrap();
    lab.run("clang-22 -O1 -c trace.c third_party.cc");
    for (entry, package, file, flags) in FUNCTIONS {
        let found =
            metadata["packages"].as_array().unwrap().iter().find(|own| own["name"] == package);
        let root = Path::new(found.unwrap()["manifest_path"].as_str().unwrap()).parent().unwrap();
        let file =
            Vec::from_iter(file.split(' ').map(|file| root.join(file).display().to_string()))
                .join(" ");
        let (flags, started) = (flags.replace('@', root.to_str().unwrap()), Instant::now());
        let module = if file.ends_with(".rs") { "analysed::" } else { "" };
        let words =
            format!("analyze interface {file} --entry {module}{entry} -o out.py -- {flags}");
        let ran = output_beside_others(lab.0.command("concord").args(words.split_whitespace()));
        let seconds = started.elapsed().as_secs_f64();
        if !ran.status.success() {
            let why =
                ran.stderr.lines().find(|line| line.starts_with("partial")).unwrap_or(&ran.stderr);
            println!("| `{entry}` | {package} | {why} | | | {seconds:.0} |");
            continue;
        }
        if file.ends_with(".rs") {
            lab.build_rust(&format!("{file} {flags}"), &format!("third_party.rs --cfg {entry}"));
        } else {
            lab.run(&format!("clang-22 -O2 -r -nostdlib {file} {flags} -o library.o"));
            lab.run("clang++-22 -no-pie -static-libstdc++ -Wl,--noinhibit-exec library.o third_party.o trace.o -o real");
        }
        lab.assert_exact(&format!(
            "{entry}|_[ZR].*(analysed|leveldb){}{entry}(E.*)? {entry}",
            entry.len()
        ));
        let interface: Value = serde_json::from_str(&lab.read("out.json")).unwrap();
        let counters = interface["counters"].as_array().unwrap();
        let branches = counters.iter().filter(|counter| counter["to"].is_string()).count();
        let lines = lab.read("out.py").lines().count();
        println!(
            "| `{entry}` | {package} | {lines} | {} | {branches} | {seconds:.0} |",
            counters.len() - branches
        );
    }
}
