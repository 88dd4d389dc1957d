# Sourced by the other scripts. `build` sets up and builds everything, and sets:
#   concord   the command
#   probed    the directory of the servers with probes
#   plain     the directory of the servers without, where `build_baseline` puts LevelDB
# shellcheck shell=bash disable=SC2034

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# The argument, if any, lists cargo features: dpdk, xdp or both.
# shellcheck disable=SC2120
build() {
    local features=${1:-} needs=()
    local manifest=(--manifest-path "$root/Cargo.toml" --release --locked --features "$features")
    local servers=(--package concord-synthetic --package concord-leveldb)
    local target=${CARGO_TARGET_DIR:-$root/target}
    concord=$target/release/concord
    probed=$target/concord/x86_64-unknown-linux-gnu/release
    plain=$target/plain/release

    [[ $features != *dpdk* ]] || needs+=(pkg-config:pkg-config /usr/include/dpdk:libdpdk-dev)
    [[ $features != *xdp* ]] || needs+=(/usr/include/bpf:libbpf-dev)
    "$root/scripts/setup" "${needs[@]}"
    cargo build "${manifest[@]}" --target-dir "$target" --package concord-cli
    "$concord" cargo build "${manifest[@]}" --target-dir "$target/concord" "${servers[@]}"
}

# The same compiler as the build with probes, so that probes are the only difference. Arguments go to cargo.
# shellcheck disable=SC2120
build_baseline() {
    CC=clang-22 CXX=clang++-22 cargo build --manifest-path "$root/Cargo.toml" --release --locked \
        --target-dir "${plain%/*}" --package concord-leveldb "$@"
}
