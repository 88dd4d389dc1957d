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
    build_command "${1:-}"
    build_servers "${1:-}"
}

build_command() {
    local needs=()
    concord=$target/release/concord
    plain=$target/plain/release
    [[ $1 != *dpdk* ]] || needs+=(pkg-config:pkg-config /usr/include/dpdk:libdpdk-dev)
    [[ $1 != *xdp* ]] || needs+=(/usr/include/bpf:libbpf-dev)
    scripts/setup "${needs[@]}"
    # The command is built again, with another plugin, when this list changes.
    CONCORD_INSTALLED_LLVMS=$(echo /usr/include/llvm-*) \
        cargo build --release --locked --features "$1" --target-dir "$target" --package concord-cli
}

build_servers() {
    probed=$target/concord/x86_64-unknown-linux-gnu/release
    "$concord" cargo build --release --locked --features "$1" --target-dir "$target/concord" \
        --package concord-synthetic --package concord-leveldb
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
