# The sections of scripts/bench that measure the scheduler: beside its peers, mechanism by mechanism, and in
# simulation. WORKLOADS chooses among the workloads.
# shellcheck shell=bash disable=SC2154

read -ra workloads <<<"${WORKLOADS:-get-scan bimodal-ycsb bimodal-usr zippydb tpcc fixed-1us exp-1us}"

# WORKLOAD. Sets `application`, `flags` for its servers, and `options` for the load generator.
choose() {
    application=synthetic flags='' options=(--workload "$1")
    [[ $1 != tpcc ]] || flags='--quantum 10us'
    if [[ $1 == get-scan || $1 == zippydb ]]; then
        application=leveldb
        options+=(--baseline "$(printf %q "$plain/concord-leveldb") --quantum off")
    fi
}

# A file to append to, then LABEL=COMMAND for each target. A sweep in which no rate passes exits with 1.
sweep_into() {
    local status=0
    "$concord" sweep "${options[@]}" --seed $((round * 100)) --json "${@:2}" >"$results/sweep" || status=$?
    [[ -s $results/sweep ]] || return "$status"
    jq -c '.targets[]? // . | {workload, "label": .label, useful_cores}' "$results/sweep" >>"$results/$1"
}

# A row for each label and a column for each workload, with the median and the range.
cores_table() {
    jq -rs 'def two: . * 100 | round / 100;
        def in_order(key): reduce (.[] | key) as $one ([]; if index($one) then . else . + [$one] end);
        def cell: sort | map(two) | if length > 1 then "\(.[length / 2 | floor]) (\(.[0])-\(.[-1]))" else "\(.[0] // "")" end;
        . as $all | in_order(.workload) as $columns
        | "| Useful cores | \($columns | map("`\(.)`") | join(" | ")) |", "|---|\($columns | map("---|") | add)",
          (in_order(.label)[] as $row | "| \($row) | \([$columns[] as $column
              | [$all[] | select(.label == $row and .workload == $column).useful_cores] | cell] | join(" | ")) |")
    ' "$results/$1"
}

# Sweeps take turns, so that a slow minute of the machine does not fall on one server alone.
scheduling() {
    local published=${plain%/*/*}/published round workload server peer
    build_baseline --package concord-peers
    CONCORD_PLACEMENT=paper "$concord" cargo build --manifest-path "$root/Cargo.toml" --release --locked \
        --target-dir "$published" --package concord-synthetic --package concord-leveldb
    for ((round = 1; round <= rounds; round++)); do
        for workload in "${workloads[@]}"; do
            echo "Round $round of $rounds: $workload" >&2
            choose "$workload"
            printf -v server %q "$probed/concord-$application"
            printf -v peer '%q %s' "$plain/peer" "$application"
            sweep_into peers "Concord=$server $flags" "Concord, \`--quantum off\`=$server --quantum off" \
                "Concord as published=$(printf %q "$published/x86_64-unknown-linux-gnu/release/concord-$application") $flags --policy as-published" \
                "Run to completion, one queue=$peer single-queue" "Run to completion, a queue a core=$peer partitioned" \
                "Thread pool=$peer thread-pool" "Tokio=$peer tokio" "Tokio with \`spawn_blocking\`=$peer tokio-blocking"
        done
    done
    cores_table peers
}

mechanisms() {
    local round workload variant targets
    build_baseline --package concord-peers
    "$plain/notification"
    echo
    for ((round = 1; round <= rounds; round++)); do
        for workload in ${WORKLOADS:-bimodal-ycsb get-scan}; do
            choose "$workload"
            targets=()
            for variant in '--policy new-first' '--policy least-attained' '--policy shortest-remaining' \
                '--policy round-robin' '--jbsq 1' '--no-dispatcher-work' '--workers 0'; do
                targets+=("\`$variant\`=$(printf %q "$probed/concord-$application") $flags $variant")
            done
            sweep_into mechanisms "${targets[@]}"
        done
    done
    cores_table mechanisms
}

costs() {
    PATH=$probed:$PATH "$concord" sim --workload fixed-1us --workers 1 --rate 1k --duration 10ms --slo 'p50<=1s' \
        --save-profile "$results/profile.toml" >/dev/null
    grep -v '^stalls_us' "$results/profile.toml"
}

micro() {
    cargo bench --manifest-path "$root/Cargo.toml" --locked --quiet --package concord-dispatcher \
        --package concord-runtime --bench decision --bench turns -- --warm-up-time 0.5 --measurement-time 2
}

# A name for the table, a label, then flags for `concord sim`.
simulate_into() {
    PATH=$probed:$PATH "$concord" sim "${options[@]}" --json "${@:3}" |
        jq -c --arg name "$2" '{workload, "label": $name, useful_cores}' >>"$results/$1"
}

simulation() {
    local workload cores profile
    build_baseline
    costs >/dev/null
    for workload in "${workloads[@]}"; do
        choose "$workload"
        # shellcheck disable=SC2086 # The flags are words.
        simulate_into local "Simulated" --workers $(($(nproc) - 1)) --profile "$results/profile.toml" $flags
    done
    for workload in bimodal-ycsb bimodal-usr; do
        options=(--workload "$workload" --pooled --slo 'p99.9<=50x')
        for profile in shinjuku paper; do
            simulate_into paper "\`--profile $profile\`" --workers 14 --profile "$profile"
        done
        simulate_into paper "\`--profile paper --policy new-first\`" --workers 14 --profile paper --policy new-first
        for cores in 64:1 64:4 128:1 128:8; do
            simulate_into groups "${cores%:*} cores, \`--dispatchers ${cores#*:}\`" --dispatchers "${cores#*:}" \
                --workers $((${cores%:*} - ${cores#*:})) --profile paper --policy new-first
        done
    done
    for profile in local paper groups; do
        cores_table "$profile"
        echo
    done
}
