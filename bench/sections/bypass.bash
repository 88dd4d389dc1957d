# The sections of scripts/bench for the ways around the kernel.
# shellcheck shell=bash disable=SC2154,SC2034

# NAME, WORKLOAD, then further flags. Notes the highest rate of the running server, and stops it.
note_capacity() {
    "${client_side[@]}" taskset -c "$client_core" "$concord" sweep "$udp" --workload "$results/$2.toml" \
        --slo 'p95<=10ms' --seed "$round" --json "${@:3}" >"$results/sweep"
    jq '.max_rate / 1000 | round' "$results/sweep" >>"$results/rate-$1"
    jq '[.points[].completed_rate] | max / 1000 | round' "$results/sweep" >>"$results/peak-$1"
    kill "$server"
    wait "$server"
}

# A title, then the names of the cases.
capacity_table() {
    local name figure
    echo "| $1, thousand a second | Sustained | Times the first | Peak | Times the first |"
    echo "|---|---|---|---|---|"
    for name in "${@:2}"; do
        printf '| %s |' "$name"
        for figure in rate peak; do
            printf ' %s | %s |' "$(summarise <"$results/$figure-$name")" "$(paste -d/ "$results/$figure-"{"$name","$2"} |
                jq -R 'split("/") | map(tonumber) | .[0] / .[1] * 10 | round / 10' | summarise)"
        done
        echo
    done
    echo
}

dpdk() {
    local server_core client_core server udp tcp round client_side=()
    local eal="--no-huge --no-pci --no-shconf --no-telemetry --log-level 4 -m 256"
    local memif="net_memif0,socket=concord-bench-$$,rsize=12,bsize=128"
    choose_cores
    printf 'version = 1\n[[class]]\nname = "all"\nservice_time = "10ns"\n' >"$results/empty.toml"
    for ((round = 1; round <= rounds; round++)); do
        serve "$probed/concord-synthetic" --udp 0 --busy-poll
        note_capacity "UDP sockets, over loopback" empty --connections 1
        serve "$probed/concord-synthetic" --dpdk 10.0.0.1:9000 --eal "$eal --vdev $memif,role=server"
        note_capacity "DPDK, over memif" empty --connections 1 --dpdk 10.0.0.2 --eal "$eal --vdev $memif"
    done
    capacity_table "Empty requests" "UDP sockets, over loopback" "DPDK, over memif"
}

# Makes a network namespace that lasts as long as this script, and sets `inside` to a command that enters it.
new_namespace() {
    unshare --net sleep infinity &
    namespace=$!
    until [[ $(readlink "/proc/$namespace/ns/net") != $(readlink /proc/$$/ns/net) ]]; do sleep 0.1; done
    inside=(nsenter --target "$namespace" --net)
}

# INTERFACE, ADDRESS, CORE, then the command that enters its namespace. Left alone, the kernel would receive each
# packet on the core that sent it, and so run the server's XDP program on the client's.
raise_interface() {
    "${@:4}" ip address add "$2/24" dev "$1"
    "${@:4}" ethtool --offload "$1" tx-udp-segmentation off
    "${@:4}" ip link set "$1" up
    "${@:4}" unshare --mount sh -c \
        "mount -t sysfs sysfs /sys && printf %x $((1 << $3)) >/sys/class/net/$1/queues/rx-0/rps_cpus"
}

xdp() {
    if ((EUID != 0)); then
        echo "Skipped the section xdp, which needs root." >&2
        return
    fi
    scripts/setup ip:iproute2 ethtool:ethtool
    local server_core client_core server udp tcp round namespace inside server_side client_side index flags
    local names=("Socket" "Socket, \`--hot-keys\`" "XDP") setups=("" "--hot-keys 1000" "--hot-keys 1000 --xdp server")
    choose_cores
    new_namespace && server_side=("${inside[@]}")
    new_namespace && client_side=("${inside[@]}")
    "${server_side[@]}" ip link add server type veth peer name client netns "$namespace"
    raise_interface server 10.0.0.1 "$server_core" "${server_side[@]}"
    raise_interface client 10.0.0.2 "$client_core" "${client_side[@]}"
    printf 'version = 1\n[keys]\ncount = 1000\n[[class]]\nname = "GET"\nop = "get"\n' >"$results/get.toml"
    for ((round = 1; round <= rounds; round++)); do
        for index in "${!names[@]}"; do
            read -ra flags <<<"${setups[index]}"
            serve "${server_side[@]}" "$probed/concord-leveldb" --temporary --udp 10.0.0.1:9000 "${flags[@]}"
            if grep warning "$results/server.log" >&2; then exit 1; fi
            note_capacity "${names[index]}" get --connections 1
        done
    done
    capacity_table "GETs of 1,000 keys" "${names[@]}"
}

unmapping() {
    local rate round way flags
    "$concord" cc -O2 bench/micro/unmapping.c -lconcord -o "$results/unmapping"
    printf 'version = 1\n[[class]]\nname = "all"\npayloads = [{ text = "x" }]\n' >"$results/unmapping.toml"
    echo "| Requests that map 64 KiB | In \`munmap\`, µs | Latency, p50 | p95 | p99 |"
    echo "|---|---|---|---|---|"
    for rate in 2k 5k 10k; do
        for ((round = 1; round <= rounds; round++)); do
            for way in direct lazy; do
                flags=()
                [[ $way == direct ]] || flags=(--lazy-unmap 64MiB)
                UNMAP_TIME=$results/time "$concord" load --workload "$results/unmapping.toml" --rate "$rate" \
                    --seed "$round" --json -- "$results/unmapping" "${flags[@]}" >"$results/run"
                jq --slurpfile ns "$results/time" '.munmap = $ns[0] / 1000' "$results/run" >>"$results/$way-$rate"
            done
        done
        for way in direct lazy; do
            row "$rate a second, $way" "$results/$way-$rate" .munmap .latency_us.{p50,p95,p99}
        done
    done
    echo
}
