# The section of scripts/bench for handlers that call a back end or a disk. Each runs unchanged under Concord with default
# flags, and without probes on a thread for each connection. The server has one core, and all else the other.
# shellcheck shell=bash disable=SC2154

blocking() {
    scripts/setup /usr/include/hiredis:libhiredis-dev redis-check-rdb:redis-tools
    local server_core client_core round way
    choose_cores
    build_handlers
    write_blocking_workloads
    for ((round = 1; round <= rounds; round++)); do
        for way in concord threads; do
            with_back_end 1000 '1 ms back end, 256 connections, saturated' --connections 256 --pipeline 1 --rate 60k
        done
        for way in concord threads; do
            with_back_end 10000 '10 ms back end, bursts of 2,000' --connections 2000 --pipeline 1 \
                --arrivals "$results/bursts.csv" --rate 8k --duration 5s
        done
        for way in concord threads; do
            with_back_end 400000 '400 ms back end, 2,000 calls in flight' --connections 3000 --pipeline 1 --rate 5k --duration 6s
        done
        for way in concord threads; do
            with_redis
        done
        for way in concord threads; do
            with_sqlite
        done
    done
    median_table Handler "$results/blocking"
}

# SQLite comes from the crate that the probes' benchmark uses. The builds are kept, as that one is slow.
build_handlers() {
    local sqlite compile=(-O2 -Wall -Werror -Iruntime/c/include)
    handlers=$target/bench/blocking/$("$concord" cc --version | sha256sum | cut -c-16)
    sqlite=$(cargo metadata --locked --all-features --format-version 1 |
        jq -r '.packages[] | select(.name == "libsqlite3-sys").manifest_path | rtrimstr("Cargo.toml")')sqlite3
    mkdir -p "$handlers"
    [[ -e $handlers/sqlite-concord.o ]] || "$concord" cc -O2 -c "$sqlite/sqlite3.c" -o "$handlers/sqlite-concord.o" &
    [[ -e $handlers/sqlite-threads.o ]] || clang-22 -O2 -c "$sqlite/sqlite3.c" -o "$handlers/sqlite-threads.o"
    wait $!
    clang-22 "${compile[@]}" bench/blocking/slow_back_end.c -o "$handlers/slow_back_end"
    local way compiler
    for way in concord threads; do
        compiler=("$concord" cc "${compile[@]}") library=-lconcord
        [[ $way == concord ]] || compiler=(clang-22 "${compile[@]}") library=bench/blocking/thread_per_connection.c
        "${compiler[@]}" bench/blocking/mid_tier.c "$library" -lhiredis -o "$handlers/mid_tier-$way"
        "${compiler[@]}" "-I$sqlite" bench/blocking/orders.c "$handlers/sqlite-$way.o" "$library" -lm -o "$handlers/orders-$way"
    done
}

write_blocking_workloads() {
    printf 'version = 1\n[[class]]\nname = "call"\npayloads = [{ text = "key", expect = { text = "hello" } }]\n' >"$results/call.toml"
    jq -nr '"time_ms,service_time_us", (range(20) as $burst | range(2000) | "\($burst * 250),1")' >"$results/bursts.csv"
    jq -nr 'def class(name; weight; payloads): "[[class]]\nname = \"\(name)\"\nweight = \(weight)\npayloads = [",
            (payloads | "{ text = \"\(.[0])\", expect = { text = \"\(.[1])\" } },"), "]";
        "version = 1",
        class("point"; 96; range(20000) * 7919 % 200000 | ["P \(.)", "customer-\(.)"]),
        class("aggregate"; 2; range(500) | (10000 + . * 40) as $rows | ["A \(. * 7919 % 17000 * 10) \($rows)", $rows * 9 / 10]),
        class("insert"; 2; range(500) | ["I \(.)", ""])' >"$results/orders.toml"
}

# A core, then a command that says where it listens. Sets `started` and `port`.
start_on() {
    taskset -c "$@" 2>"$results/started.log" &
    started=$!
    until sleep 0.2 && port=$(grep -oP 'listening on \w+://.*:\K\d+' "$results/started.log"); do
        kill -0 "$started"
    done
}

cpu_ticks() {
    awk '{ print $14 + $15 }' "/proc/$1/stat"
}

# A program, a workload, the class to show, a row's name, then flags for the load generator.
measure_handler() {
    local before name=Concord
    [[ $way == concord ]] || name=threads
    start_on "$server_core" "$handlers/$1-$way" --tcp 0
    before=$(cpu_ticks "$started")
    # A back end shares the client's core, and must have priority there. The status is 1 if a request is refused.
    nice -n 19 taskset -c "$client_core" "$concord" load "tcp://127.0.0.1:$port" --workload "$results/$2.toml" \
        --seed "$round" --json "${@:5}" >"$results/run" || [[ -s $results/run ]]
    jq -c --arg row "$4: $name" --arg class "$3" --argjson ticks $(($(cpu_ticks "$started") - before)) '
        (.classes[$class].latency_us | with_entries(.key += ", µs") | del(.["max, µs"])) as $latency
        | {"Completed a second": .completed_rate, Refused: .rejected, "CPU, µs a request": ($ticks * 1e4 / .completed)} + $latency
        | to_entries[] | select(.value) | {row: $row, column: .key, value: (.value | round)}' "$results/run" >>"$results/blocking"
    kill "$started"
    wait "$started" || true
}

# The back end's delay in microseconds, a row's name, then flags for the load generator.
with_back_end() {
    start_on "$client_core" "$handlers/slow_back_end" "$1"
    local back_end=$started
    BACK_END=$port measure_handler mid_tier call call "${@:2}"
    kill "$back_end"
}

free_port() {
    python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

with_redis() {
    local redis free_port
    free_port=$(free_port)
    # Debian's redis-server is a link to this program. Its own package would also start a service.
    taskset -c "$client_core" bash -c 'exec -a redis-server redis-check-rdb "$@"' - \
        --bind 127.0.0.1 --port "$free_port" --save '' --dir "$results" >/dev/null &
    redis=$!
    until sleep 0.2 && redis-cli -p "$free_port" set key hello &>/dev/null; do
        kill -0 "$redis"
    done
    BACK_END=$free_port measure_handler mid_tier call call 'Redis, 5,000 a second' --connections 64 --pipeline 1 --rate 5k --duration 4s
    kill "$redis"
}

# Each class has its own connections, so that on threads no point query waits behind an aggregate on its connection.
with_sqlite() {
    rm -f "$handlers"/orders.db*
    DATABASE=$handlers/orders.db measure_handler orders orders point 'SQLite, 4,000 a second, point queries' \
        --connections 96 --separate-classes --pipeline 1 --rate 4k --duration 5s
}
