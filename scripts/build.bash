# Sourced by the other scripts, which then work in the checkout. `build` sets up and builds everything, and sets:
#   concord   the command
#   probed    the directory of the servers with probes
#   plain     the directory of the servers without, where `build_baseline` puts LevelDB
# shellcheck shell=bash disable=SC2034

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-$root/target}")
[[ -z ${CARGO_TARGET_DIR:-} ]] || CARGO_TARGET_DIR=$target
# Only there do rust-toolchain.toml and .cargo/config.toml apply.
cd "$root" || exit

# The argument, if any, lists cargo features: dpdk, xdp or both.
# shellcheck disable=SC2120
build() {
    local features=${1:-} needs=()
    local options=(--release --locked --features "$features")
    local servers=(--package concord-synthetic --package concord-leveldb)
    concord=$target/release/concord
    probed=$target/concord/x86_64-unknown-linux-gnu/release
    plain=$target/plain/release

    [[ $features != *dpdk* ]] || needs+=(pkg-config:pkg-config /usr/include/dpdk:libdpdk-dev)
    [[ $features != *xdp* ]] || needs+=(/usr/include/bpf:libbpf-dev)
    scripts/setup "${needs[@]}"
    cargo build "${options[@]}" --target-dir "$target" --package concord-cli
    "$concord" cargo build "${options[@]}" --target-dir "$target/concord" "${servers[@]}"
}

# The sidecar schedules no requests, so it gets no probes.
build_replica() {
    replica=$target/release/concord-replica
    cargo build --release --locked --target-dir "$target" --package concord-replica
}

# The same compiler as the build with probes, so that probes are the only difference. Arguments go to cargo.
# shellcheck disable=SC2120
build_baseline() {
    CC=clang-22 CXX=clang++-22 cargo build --release --locked \
        --target-dir "${plain%/*}" --package concord-leveldb "$@"
}

# An ordinary threaded server, with probes and without.
build_tiny_http() {
    local package=(build --release --locked --package concord-tiny-http-service)
    "$concord" cargo "${package[@]}" --target-dir "$target/concord"
    cargo "${package[@]}" --target-dir "${plain%/*}"
}
