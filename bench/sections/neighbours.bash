# The sections of scripts/bench for a machine that is shared: with short stalls, with busy processes, under a quota, and with
# another server. Concord has default flags throughout.
# shellcheck shell=bash disable=SC2154

# Runs a command while each core loses 1% of its time, in bursts of a millisecond.
with_interlopers() {
    local core interlopers=()
    clang-22 -O2 -Wall -Werror bench/neighbours/interloper.c -lm -o "$results/interloper"
    for core in $(python3 -c 'import os; print(*os.sched_getaffinity(0))'); do
        taskset -c "$core" "$results/interloper" &
        interlopers+=($!)
    done
    "$@"
    kill "${interlopers[@]}"
}

# A core, then a command that runs while a process spins on it.
with_busy_process() {
    taskset -c "$1" sh -c 'while :; do :; done' &
    local busy=$!
    "${@:2}"
    kill "$busy"
}

stalls() {
    local round sweep peer targets
    build_baseline --package concord-peers
    for ((round = 1; round <= rounds; round++)); do
        for sweep in p99.9:bimodal-ycsb p99:bimodal-ycsb p99:bimodal-usr p99:get-scan; do
            choose "${sweep#*:}"
            printf -v peer '%q %s single-queue' "$plain/peer" "$application"
            targets=("Concord, ${sweep%:*}=$(printf %q "$probed/concord-$application")")
            [[ ${RIVALS:-all} == one && $round -gt 1 ]] || targets+=("Run to completion, ${sweep%:*}=$peer")
            with_interlopers sweep_into stalls --slo "${sweep%:*}<=50x" "${targets[@]}"
            jq -c '(.targets[]? // .).stall_floor | {"On one core": .delayed_share, "On all at once": .joint_share}
                | to_entries[] | {row: "Arrivals delayed by over 50 µs, %", column: .key, value: (.value * 100)}' \
                "$results/recorded" >>"$results/floors"
        done
    done
    cores_table stalls
    echo
    median_table "Stall floor" "$results/floors"
}

neighbours() {
    scripts/setup /usr/include/hiredis:libhiredis-dev redis-benchmark:redis-tools
    local server_core client_core round core way rate table
    choose_cores
    build_baseline --package concord-peers
    build_handlers
    write_blocking_workloads
    awk '/^\[\[class/ { classes++ } classes < 2' "$results/orders.toml" >"$results/points.toml"
    for ((round = 1; round <= rounds; round++)); do
        for core in "$server_core" "$client_core"; do
            with_busy_process "$core" replay_beside "Concord, busy core $core" "$probed/concord-synthetic"
            with_busy_process "$core" replay_beside "Run to completion, busy core $core" "$plain/peer" synthetic single-queue
        done
        for way in concord threads; do
            with_busy_process "$server_core" serve_orders shared orders 2k 'Beside a busy process'
        done
        for way in concord threads; do
            under_quota serve_orders shared orders 2k 'Under a quota of half a core'
        done
        for rate in 100 2k 20k; do
            for way in concord threads; do
                serve_orders light points "$rate" "$rate a second"
            done
        done
        write_together 1
        write_together 2
    done
    for table in 'busy:Short requests' 'shared:Point queries' 'light:Point queries alone' 'together:Servers'; do
        median_table "${table#*:}" "$results/${table%%:*}"
        echo
    done
}

# A row's name, then a server.
replay_beside() {
    "$concord" load --workload bimodal-ycsb --rate 12k --duration 3s --seed "$round" --json -- "${@:2}" |
        jq -c --arg row "$1" '.classes.short.latency_us | del(.max) | to_entries[]
            | {row: $row, column: "\(.key), µs", value: (.value // infinite | round)}' >>"$results/busy"
}

# Runs a command, with `quota` set to a control group that gets half a core. That takes privileges.
under_quota() {
    local quota=/sys/fs/cgroup/concord-bench-$$ limit=cpu.max
    if [[ -d /sys/fs/cgroup/cpu ]]; then
        quota=/sys/fs/cgroup/cpu/concord-bench-$$ limit=cpu.cfs_quota_us
    fi
    if ! mkdir "$quota"; then
        echo "Skipped: the figures under a quota need a control group" >&2
        return
    fi
    echo 50000 >"$quota/$limit"
    "$@"
    rmdir "$quota"
}

# It runs during a measurement, so it must be quick. Threads that have ended do not count.
cpu_nanoseconds() {
    awk '{ sum += $1 } END { printf "%.0f\n", sum }' "/proc/$1"/task/*/schedstat
}

# A table's name, a workload, a rate, and a row's name. CPU is taken over 3 s in the middle, so that set-up does not count.
serve_orders() {
    local name=Concord client before after
    [[ $way == concord ]] || name=threads
    rm -f "$handlers"/orders.db*
    DATABASE=$handlers/orders.db start_on "$server_core" "$handlers/orders-$way" --tcp 0
    [[ -z ${quota:-} ]] || echo "$started" >"$quota/cgroup.procs"
    taskset -c "$client_core" "$concord" load "tcp://127.0.0.1:$port" --workload "$results/$2.toml" --rate "$3" --duration 6s \
        --connections 96 --separate-classes --pipeline 1 --seed "$round" --json >"$results/run" &
    client=$!
    sleep 2.5
    before=$(cpu_nanoseconds "$started")
    sleep 3
    after=$(cpu_nanoseconds "$started")
    wait "$client" || [[ -s $results/run ]]
    jq -c --arg row "$4: $name" --argjson cpu $((after - before)) '
        {"CPU, µs a request": ($cpu / 3e3 / .completed_rate)} + (.classes.point.latency_us | del(.max) | with_entries(.key += ", µs"))
        | to_entries[] | select(.value) | {row: $row, column: .key, value: (.value | round)}' "$results/run" >>"$results/$1"
    kill "$started"
    wait "$started" || true
}

# That many servers, each with a client of its own, and all on any core.
write_together() {
    local index servers=() ports=() clients=()
    for ((index = 0; index < $1; index++)); do
        start_on "$server_core,$client_core" "$probed/concord-leveldb" --resp 0 --temporary
        servers+=("$started") ports+=("$port")
    done
    for port in "${ports[@]}"; do
        redis-benchmark -p "$port" -t set -c 50 -r 15000 -n 200000 --csv |
            jq -Rc --arg row "$1" 'split("\"") | select(.[1] == "SET")
                | {row: $row, column: "Writes a second, each", value: (.[3] | tonumber | round)}' >>"$results/together" &
        clients+=($!)
    done
    wait "${clients[@]}"
    kill "${servers[@]}"
    wait "${servers[@]}"
}

# Whether sweeps agree, when each has the interlopers and one pause of its server.
agreement() {
    local round workload
    for ((round = 1; round <= rounds; round++)); do
        for workload in bimodal-usr bimodal-ycsb; do
            choose "$workload"
            rm -f "$results/has-paused"
            with_interlopers sweep_into agreement "Concord=bench/neighbours/pause-once $results/has-paused $(printf %q "$probed/concord-synthetic")"
            [[ -e $results/has-paused ]]
        done
    done
    cores_table agreement
}
