# The sections of scripts/bench for a cluster of three replicas, which all sync their logs to the disk that the build is on.
# Unless a row says otherwise, the nodes share the first core and their clients have the last.
# shellcheck shell=bash disable=SC2034,SC2154

# The nodes have addresses of their own on loopback, so that their ports can be the same.
node_host=127.27.0

prepare_replication() {
    build_replica
    choose_cores
    disk=$target/bench/replication
    head -c 32 /dev/urandom | base64 >"$results/secret"
    cluster=(--peers "1=$node_host.1:17000,2=$node_host.2:17000,3=$node_host.3:17000" --secret-file "$results/secret")
}

# The cores for the nodes, then flags for their servers. Sets `nodes` to the processes by id, `leader` to an id, and `follower` to another.
start_replicas() {
    local id
    rm -rf "$disk"
    nodes=()
    for id in 1 2 3; do
        taskset -c "${sidecar_core:-$1}" "$replica" --id "$id" "${cluster[@]}" --log "$disk/$id/log" --metrics "$node_host.$id:17100" \
            --hang-timeout "${hang_timeout:-10s}" -- taskset -c "$1" "$probed/concord-leveldb" --resp "$node_host.$id:16379" \
            --tcp "$node_host.$id:16380" --data "$disk/$id/data" "${@:2}" 2>>"$results/replicas.log" &
        nodes[id]=$!
    done
    wait_until 'the cluster is up' is_level
    leader=$(cluster_status | jq .leader)
    follower=$((leader % 3 + 1))
    # `drive` reads the CPU time of this process, so it must be one that is never killed.
    started=${nodes[follower]}
}

# The cores for the nodes. Sets `nodes` and `leader`.
start_etcd() {
    local id peers="1=http://$node_host.1:12380,2=http://$node_host.2:12380,3=http://$node_host.3:12380"
    rm -rf "$disk"
    nodes=()
    for id in 1 2 3; do
        taskset -c "$1" etcd --name "$id" --data-dir "$disk/$id" --initial-cluster "$peers" \
            --{listen,initial-advertise}-peer-urls="http://$node_host.$id:12380" \
            --{listen,advertise}-client-urls="http://$node_host.$id:12379" &>/dev/null &
        nodes[id]=$!
    done
    wait_until 'etcd has a leader' find_etcd_leader
}

find_etcd_leader() {
    for leader in 1 2 3; do
        [[ $(metric "$leader:12379" etcd_server_is_leader) != 1 ]] || return 0
    done
    return 1
}

stop_nodes() {
    kill -KILL "${nodes[@]}" 2>/dev/null || true
    wait "${nodes[@]}" 2>/dev/null || true
    rm -rf "$disk"
}

# What is waited for, then a command that tells.
wait_until() {
    local deadline=$((SECONDS + 60))
    until "${@:2}"; do
        if ((SECONDS > deadline)); then
            echo "error: it has taken a minute, and still not: $1" >&2
            exit 1
        fi
        sleep 0.05
    done
}

cluster_status() {
    "$replica" status "${cluster[@]}" --json 2>/dev/null
}

is_level() {
    [[ $(cluster_status | jq '.leader and all(.nodes[]; .lag == 0 and .applied > 0)') == true ]]
}

# A node's ID:PORT, then a name.
metric() {
    curl --silent --noproxy '*' "http://$node_host.$1/metrics" | sed -n "s/^$2 //p"
}

server_of() {
    cut -d' ' -f1 "/proc/${nodes[$1]}/task/${nodes[$1]}/children"
}

# A table's name, a row's, a column's, and a value.
add_cell() {
    jq -nc --arg row "$2" --arg column "$3" "{row: \$row, column: \$column, value: ($4)}" | tee -a "$results/$1" >&2
}

# A node's id, then how many writes of 100 bytes it gets.
write_many() {
    redis-benchmark -h "$node_host.$1" -p 16379 -t set -n "$2" -c 256 -r 100000 -d 100 -q >/dev/null
}

against_etcd() {
    scripts/setup etcd:etcd-server go:golang-go
    local round writers place cores clients native redis theirs
    (cd bench/replication && go build -o "$results/writers" .)
    for ((round = 1; round <= rounds; round++)); do
        for place in 'one core' 'all cores'; do
            cores=$server_core clients=$client_core
            [[ $place == one* ]] || cores=$(taskset -cp $$ | sed 's/.* //') clients=$cores
            for writers in 1 64 256 1024; do
                start_etcd "$cores"
                theirs=$(taskset -c "$clients" "$results/writers" etcd "$node_host.$leader:12379" "$writers" 3)
                stop_nodes
                start_replicas "$cores" --max-queue-delay=off
                native=$(taskset -c "$clients" "$results/writers" native "$node_host.$leader:16380" "$writers" 3)
                stop_nodes
                start_replicas "$cores"
                redis=$(taskset -c "$clients" "$results/writers" redis "$node_host.$leader:16379" "$writers" 3)
                stop_nodes
                add_cell writes "$writers, on $place" etcd "$theirs"
                add_cell writes "$writers, on $place" Concord "$native"
                add_cell writes "$writers, on $place" Ratio "$native / $theirs"
                add_cell writes "$writers, on $place" 'Concord, Redis clients' "$redis"
                add_cell writes "$writers, on $place" 'Ratio, Redis clients' "$redis / $theirs"
            done
        done
    done
    median_table 'Writers; writes a second' "$results/writes"
}

# The flags, then a row's name. Each KEYS walks 100,000 keys, and they come at the rate that takes half of the core. Sets `scans` to
# that rate, unless it is set.
measure_beside_keys() {
    local term node
    start_replicas "$server_core" ${1:+"$1"}
    node=(-h "$node_host.$leader" -p 16379)
    seq 0 99999 | sed 's/.*/key-& value-of-the-key-number-&/' | xargs -n 1000 redis-cli "${node[@]}" mset >/dev/null
    wait_until 'the keys are loaded' is_level
    : "${scans:=$(redis-benchmark "${node[@]}" -n 100 -c 1 --csv keys '*none*' | tail -n 1 | cut -d'"' -f4 | jq '. / 2 | round')}"
    printf '%s\n' 'version = 1' '[keys]' 'count = 100000' \
        '[[class]]' 'name = "GET"' 'weight = 1000' 'payloads = [{ text = "GET key-{key}" }]' \
        '[[class]]' 'name = "KEYS"' "weight = $scans" 'payloads = [{ text = "KEYS *none*" }]' >"$results/keys.toml"
    term=$(metric "$leader:17100" concord_replica_term)
    drive "redis://$node_host.$leader:16379" --workload "$results/keys.toml" --rate $((1000 + scans)) --connections 50 \
        --separate-classes --duration 4s
    tabulate_exactly keys "$2" "{\"KEYS a second\": $scans}
        + (.classes.GET.latency_us | del(.max) | with_entries(.key = \"GET \(.key), ms\" | .value /= 1e3))
        + {\"KEYS p95, ms\": (.classes.KEYS | admitted.p95 / 1e3), Elections: ($(cluster_status | jq '[.nodes[].term] | max') - $term)}"
    stop_nodes
}

beside_keys() {
    local round scans sidecar_core place
    for ((round = 1; round <= rounds; round++)); do
        for place in "the servers' core" "the client's core"; do
            sidecar_core=$server_core scans=
            [[ $place == *servers* ]] || sidecar_core=$client_core
            measure_beside_keys '' "On $place"
            measure_beside_keys --quantum=off "with \`--quantum off\`, on $place"
        done
    done
    median_table Sidecars "$results/keys"
}

# A write that is due at the leader's death waits until writes resume. So the pause is the longest latency on the timeline.
failover() {
    local round signal client
    printf 'version = 1\n[keys]\ncount = 100\n[[class]]\nname = "SET"\nop = "put"\n' >"$results/sets.toml"
    for ((round = 1; round <= rounds; round++)); do
        for signal in KILL STOP TERM; do
            start_replicas "$server_core"
            drive "redis://$node_host.$follower:16379" --workload "$results/sets.toml" --rate 1k --connections 64 --duration 5s --keep-going &
            client=$!
            sleep 3
            kill -"$signal" "${nodes[leader]}"
            wait "$client"
            tabulate_exactly failover "SIG$signal" '{"Longest wait, ms": ([.timeline[].latency_us.max] | max / 1e3 | round),
                "Writes that failed": ([.timeline[] | .sent - .completed] | add)}'
            stop_nodes
        done
    done
    median_table "The leader's sidecar gets" "$results/failover"
}

# A follower's server is stopped while the entries are written, and then killed. It is back once it answers a read of the last one.
crashed_server() {
    local round server start fetched hang_timeout=100s
    for ((round = 1; round <= rounds; round++)); do
        start_replicas "$server_core"
        server=$(server_of "$follower")
        kill -STOP "$server"
        write_many "$leader" 100000
        redis-cli -h "$node_host.$leader" -p 16379 set last written >/dev/null
        sleep 0.2
        add_cell replay 'A crashed server' 'Entries to replay' "$(metric "$follower:17100" concord_replica_lag_entries)"
        fetched=$(received_by "$follower")
        start=$EPOCHREALTIME
        kill -KILL "$server"
        wait_until 'the server is back' has_last "$follower"
        add_cell replay 'A crashed server' 'Back after, s' "$EPOCHREALTIME - $start"
        add_cell replay 'A crashed server' 'Entries and snapshots from peers' "$(received_by "$follower") - $fetched"
        stop_nodes
    done
    median_table Recovery "$results/replay"
}

received_by() {
    metric "$1:17100" 'concord_replica_received_[a-z]*_total' | jq -s add
}

has_last() {
    [[ $(redis-cli -h "$node_host.$1" -p 16379 get last 2>/dev/null) == written ]]
}

replication() {
    scripts/setup curl:curl redis-cli:redis-tools
    local server_core client_core disk cluster nodes leader follower part
    prepare_replication
    for part in ${PARTS:-against_etcd beside_keys failover crashed_server}; do
        "$part"
        echo
    done
}

# Half GETs and half SETs, at a follower. Each figure is the peak of any node, in one fifth of the run.
replication_soak() {
    scripts/setup curl:curl
    local server_core client_core disk cluster nodes leader follower client id seconds=$((${MINUTES:-10} * 60))
    prepare_replication
    printf '%s\n' 'version = 1' '[keys]' 'count = 10000' 'value_size = 400' \
        '[[class]]' 'name = "GET"' 'op = "get"' '[[class]]' 'name = "SET"' 'op = "put"' >"$results/soak.toml"
    start_replicas "$server_core"
    drive "redis://$node_host.$follower:16379" --workload "$results/soak.toml" --rate 4k --connections 256 --duration "${seconds}s" &
    client=$!
    while kill -0 "$client" 2>/dev/null; do
        for id in 1 2 3; do
            echo "[$SECONDS, $(ps -o rss= -p "${nodes[id]}"), $(ps -o rss= -p "$(server_of "$id")"),
                $(du -sk "$disk/$id/log" 2>/dev/null | cut -f1), $(du -sk "$disk/$id/data" 2>/dev/null | cut -f1)]"
        done >>"$results/levels"
        sleep 1
    done
    wait "$client"
    echo '| Fifth of the run | Sidecar, MiB | Server, MiB | Log and snapshot on disk, MiB | Database on disk, MiB |'
    echo '|---|---|---|---|---|'
    # The load generator writes its keys before the run, so the fifths are counted back from the end.
    jq -rs --argjson seconds "$seconds" '(.[-1][0] + 1 - $seconds) as $start | map(.[0] |= ((. - $start) * 5 / $seconds | floor))
        | map(select(.[0] >= 0)) | group_by(.[0])[] | transpose | "| \(.[0][0] + 1) | \(.[1:] | map(max / 1024 | round) | join(" | ")) |"' "$results/levels"
    jq -r '"\n\(.completed) of \(.sent) requests were completed, with a p99 of \(.latency_us.p99) µs."' "$results/run"
    echo "The cluster is in term $(cluster_status | jq '[.nodes[].term] | max')."
    stop_nodes
}
