# The section of scripts/bench that measures the load generator itself, over loopback. The server has
# one core and the client another.
# shellcheck shell=bash disable=SC2154

client() {
    scripts/setup /usr/bin/time:time
    build_baseline --package concord-peers
    local server_core client_core server udp tcp
    choose_cores
    serve "$probed/concord-synthetic" --tcp 0 --udp 0 --quantum off --busy-poll --max-queue-delay off \
        --max-pipeline 100000
    printf 'version = 1\n[[class]]\nname = "all"\nservice_time = "10ns"\n' >"$results/empty.toml"
    printf 'version = 1\n[[class]]\nname = "all"\nservice_time = { exponential = "2ms" }\n' >"$results/queue.toml"

    client_speed
    client_memory
    client_pause
    echo "| M/M/1 at 50% load | Mean, ms | p95 |"
    echo "|---|---|---|"
    echo "| Formula | 4 | 11.98 |"
    client_queue "\`concord-synthetic\`" "$tcp"
    kill "$server"
    wait "$server"
    serve "$plain/exact-queue"
    client_queue "\`exact-queue\`" "$udp"
    kill "$server"
}

# Sets `server_core` and `client_core`.
choose_cores() {
    read -r server_core client_core _ < <(taskset -cp $$ | sed 's/.*: //' | jq -Rr \
        '[split(",")[] | split("-") | map(tonumber) | range(.[0]; .[-1] + 1)] | join(" ")')
    : "${client_core:?this section needs two cores}"
}

# Starts a server, and sets `server`, `udp` and `tcp`.
serve() {
    taskset -c "$server_core" "$@" 2>"$results/server.log" &
    server=$!
    until sleep 0.5 && udp=$(grep -o 'udp://.*' "$results/server.log"); do
        kill -0 "$server"
    done
    tcp=$(sed -n 's/.*\(tcp:.*\)/\1/p' "$results/server.log")
}

# URL, WORKLOAD, RATE, DURATION, then further flags. Leaves its peak memory in a file.
measure() {
    /usr/bin/time -f %M -o "$results/kilobytes" taskset -c "$client_core" \
        "$concord" load "$1" --workload "$results/$2.toml" --rate "$3" --duration "$4" --json "${@:5}"
}

# NAME, a file of results, then a jq expression for each further cell.
row() {
    local figure
    printf '| %s |' "$1"
    for figure in "${@:3}"; do
        printf ' %s |' "$(jq "($figure) // infinite | . * 10 | round / 10" "$2" | summarise)"
    done
    echo
}

client_speed() {
    local cases=("$udp 100k 1" "$udp 100k 16" "$tcp 500k 1" "$tcp 500k 16") round index url rate connections
    for ((round = 1; round <= rounds; round++)); do
        for index in "${!cases[@]}"; do
            read -r url rate connections <<<"${cases[index]}"
            measure "$url" empty "$rate" 2s --connections "$connections" --seed "$round" >>"$results/speed-$index"
        done
    done
    echo "| Load | Sent, thousand a second | Completed | Late by, p50, µs | p95 | Latency, p50 | Busy, % |"
    echo "|---|---|---|---|---|---|---|"
    for index in "${!cases[@]}"; do
        read -r url rate connections <<<"${cases[index]}"
        row "$rate over \`${url%%:*}://\`, \`--connections $connections\`" "$results/speed-$index" \
            '.client_check.sent_rate / 1000' '.completed_rate / 1000' .client_check.lateness_us.p50 \
            .client_check.lateness_us.p95 .latency_us.p50 '.client_check.busy_share * 100'
    done
    echo
}

client_memory() {
    local url duration
    echo "| Peak memory at 100k a second, MB | 2 s | 20 s |"
    echo "|---|---|---|"
    for url in "$udp" "$tcp"; do
        printf '| %s |' "${url%%:*}"
        for duration in 2s 20s; do
            measure "$url" empty 100k "$duration" >/dev/null
            printf ' %s |' "$(jq '. * 1024 / 1e5 | round / 10' "$results/kilobytes")"
        done
        echo
    done
    echo
}

# A request that arrives during the pause waits for the rest of it, so 99% of them take over 1 ms.
client_pause() {
    local round
    for ((round = 1; round <= rounds; round++)); do
        (sleep 1.3 && kill -STOP "$server" && sleep 0.1 && kill -CONT "$server") &
        # The objectives only name percentiles. A stall near the end misses them, and that round counts too.
        measure "$tcp" empty 10k 2s --seed "$round" --slo 'p90<=1s' --slo 'p93<=1s' --slo 'p96<=1s' \
            --slo 'p98<=1s' >"$results/round" || [[ $(jq .backlog.growing "$results/round") == true ]]
        cat "$results/round" >>"$results/pause"
        wait $!
    done
    echo "| Server paused for 100 ms | p90, ms | p93 | p96 | p98 | max | Sent less completed |"
    echo "|---|---|---|---|---|---|---|"
    row Measured "$results/pause" '.objectives['{0,1,2,3}'].measured / 1000' '.latency_us.max / 1000' '.sent - .completed'
    echo
}

# NAME, URL.
client_queue() {
    measure "$2" queue 250 60s --connections 1 | jq -r --arg name "$1" \
        'def ms: . / 10 | round / 100; "| \($name) | \(.mean_us | ms) | \(.latency_us.p95 | ms) |"'
}

# wrk and Concord's client take turns on one core, against nginx on the other.
http() {
    scripts/setup /usr/sbin/nginx:nginx-light wrk:wrk
    local server_core client_core round rate port=18080 load
    choose_cores
    echo "daemon off; master_process off; pid pid; events {} http { access_log off; keepalive_requests 1000000000;
        server { listen 127.0.0.1:$port; return 200 hello; } }" >"$results/nginx.conf"
    taskset -c "$server_core" /usr/sbin/nginx -e stderr -p "$results" -c nginx.conf &
    sleep 0.5
    load=("$concord" load "http://127.0.0.1:$port/" --cores "$client_core" --duration 3s --json)
    for ((round = 1; round <= rounds; round++)); do
        rate=$(taskset -c "$client_core" wrk -t1 -c64 -d3s "http://127.0.0.1:$port/" | awk '/^Requests/ { print int($2) }')
        {
            jq -n --argjson rate "$rate" '{"wrk, thousand a second": ($rate / 1000)}'
            "${load[@]}" --rate $((rate * 3 / 2)) | jq --argjson rate "$rate" \
                '{"concord load, offered 1.5 times that": (.completed_rate / 1000), "Times wrk": (.completed_rate / $rate)}'
            "${load[@]}" --rate $((rate / 2)) | jq '.client_check.lateness_us | {"Late at half, p50, µs": .p50, p95}'
        } | jq -c 'to_entries[] | {row: "64 connections", column: .key, value}' >>"$results/http"
    done
    kill $!
    median_table "Against nginx" "$results/http"
}
