# The sections of scripts/bench that measure the scheduler: beside its peers, mechanism by mechanism, and in
# simulation. WORKLOADS chooses among the workloads. RIVALS=closest saves half of the time, and RIVALS=one most of it: see `is_wanted`.
# shellcheck shell=bash disable=SC2154

read -ra workloads <<<"${WORKLOADS:-get-scan bimodal-ycsb bimodal-usr zippydb tpcc fixed-1us exp-1us}"

# WORKLOAD. Sets `application`, `flags` for its servers, and `options` for the load generator.
choose() {
    application=synthetic flags='' options=(--workload "$1")
    [[ $1 != tpcc ]] || flags='--quantum 10us'
    if [[ $1 == get-scan || $1 == zippydb ]]; then
        application=leveldb
        options+=(--baseline "$(printf %q "$plain/concord-leveldb") --quantum off --watchdog off")
    fi
}

# `concord` exits with 1 if no rate passes, which is a result too.
concord_json() {
    local status=0
    PATH=$probed:$PATH "$concord" "$@" >"$results/sweep" || status=$?
    [[ -s $results/sweep ]] || return "$status"
    cat "$results/sweep"
}

# A table's name, a subcommand, a label, then arguments.
record() {
    local measure=(concord_json)
    # A simulation is quick, and may write a report as well.
    [[ $2 == sim ]] || measure=(remember concord_json)
    "${measure[@]}" "$2" "${options[@]}" --seed $((${round:-0} * 100 + 1)) --json "${@:4}" >"$results/recorded"
    jq -c --arg name "$3" '.targets[]? // . | {row: (.label // $name), column: "`\(.workload)`", value: .useful_cores}' \
        "$results/recorded" | tee -a "$results/$1" >&2
}

# A table's name, then LABEL=COMMAND for each target.
sweep_into() {
    record "$1" sweep '' "${@:2}"
}

# A table's name, a label, then flags for `concord sim`.
simulate_into() {
    record "$1" sim "${@:2}"
}

cores_table() {
    median_table "Useful cores" "$results/$1"
}

# Whether to sweep that label on $workload. With RIVALS=closest, rounds after the first have only Concord, the peer
# with the highest median so far, and the paper's design where preemption helps or `--quantum off` where it cannot.
# With RIVALS=one, the only peer has a single queue, and is repeated only where preemption cannot help.
is_wanted() {
    local helps=true
    [[ $workload != tpcc && $workload != *-1us ]] || helps=false
    if [[ ${RIVALS:-all} == one ]]; then
        [[ $1 == Concord || $1 == *'one queue' && ($round -eq 1 || $helps == false) ]]
        return
    fi
    [[ ${RIVALS:-all} == closest && $round -gt 1 ]] || return 0
    case $1 in
    Concord) ;;
    'Concord as published') $helps ;;
    Concord*) ! $helps ;;
    *) [[ $1 == "$(jq -rs --arg name "\`$workload\`" 'map(select(.column == $name and (.row | startswith("Concord") | not)))
        | group_by(.row) | max_by(map(.value) | sort | .[length / 2 | floor])[0].row' "$results/peers")" ]] ;;
    esac
}

measure_costs() {
    PATH=$probed:$PATH "$concord" sim --workload fixed-1us --workers 1 --rate 1k --duration 10ms --slo 'p50<=1s' \
        --save-profile "$results/profile.toml" >/dev/null
}

# Sweeps take turns, so that a slow minute of the machine does not fall on one server alone.
scheduling() {
    local published=$target/published round workload server paper peer rival targets
    build_baseline --package concord-peers
    [[ ${RIVALS:-all} == one ]] || CONCORD_PLACEMENT=paper "$concord" cargo build --release --locked \
        --target-dir "$published" --package concord-synthetic --package concord-leveldb
    for ((round = 1; round <= rounds; round++)); do
        measure_costs
        for workload in "${workloads[@]}"; do
            choose "$workload"
            printf -v server %q "$probed/concord-$application"
            printf -v paper %q "$published/x86_64-unknown-linux-gnu/release/concord-$application"
            printf -v peer '%q %s' "$plain/peer" "$application"
            targets=()
            for rival in "Concord=$server $flags" "Concord, \`--quantum off\`=$server --quantum off" \
                "Concord as published=$paper $flags --policy as-published --jbsq 2" \
                "Run to completion, one queue=$peer single-queue" "Run to completion, a queue a core=$peer partitioned" \
                "Thread pool=$peer thread-pool" "Tokio=$peer tokio" "Tokio with \`spawn_blocking\`=$peer tokio-blocking"; do
                ! is_wanted "${rival%%=*}" || targets+=("$rival")
            done
            sweep_into peers "${targets[@]}"
            # shellcheck disable=SC2086 # The flags are words.
            simulate_into peers "Concord, simulated" --workers $(($(nproc) - 1)) --profile "$results/profile.toml" $flags
        done
    done
    cores_table peers
}

# The README's first row.
headline_cores() {
    local round peer
    build_baseline --package concord-peers
    choose bimodal-ycsb
    printf -v peer '%q synthetic' "$plain/peer"
    for ((round = 1; round <= rounds; round++)); do
        sweep_into headline "Concord=$(printf %q "$probed/concord-synthetic")" "Tokio=$peer tokio" \
            "Run to completion, one queue=$peer single-queue"
    done
    cores_table headline
}

# A workload, then flags. Each is swept beside the defaults.
vary() {
    local variant targets=()
    choose "$1"
    for variant in '' "${@:2}"; do
        targets+=("${variant:+\`}${variant:-Defaults}${variant:+\`}=$(printf %q "$probed/concord-$application") $flags $variant")
    done
    sweep_into mechanisms "${targets[@]}"
}

mechanisms() {
    local round
    for ((round = 1; round <= rounds; round++)); do
        vary bimodal-ycsb '--policy round-robin' '--no-dispatcher-work' '--workers 0'
        vary fixed-1us '--jbsq 2' '--jbsq 1'
    done
    cores_table mechanisms
}

# Simulated, since most differ by less than two sweeps of a real machine do.
policies() {
    local workload
    build_baseline
    measure_costs
    for workload in "${workloads[@]}"; do
        [[ $workload != *-1us ]] || continue
        choose "$workload"
        # shellcheck disable=SC2086 # The flags are words.
        simulate_into policies '' --workers $(($(nproc) - 1)) --profile "$results/profile.toml" $flags \
            --policy new-first,least-attained,shortest-remaining,round-robin
    done
    cores_table policies
}

notification() {
    local round
    build_baseline --package concord-peers
    for ((round = 1; round <= rounds * 5; round++)); do
        remember "$plain/notification" >>"$results/notification"
    done
    median_table "Percent added, by quantum" "$results/notification"
}

costs() {
    local round key
    for ((round = 1; round <= rounds; round++)); do
        measure_costs
        cat "$results/profile.toml" >>"$results/profiles"
    done
    printf '| Key | Measured |\n|---|---|\n'
    for key in own_request_ns dispatch_ns request_ns handoff_ns preemption_ns look_ns slowdown stalls_per_second; do
        echo "| \`$key\` | $(sed -n "s/^$key = //p" "$results/profiles" | summarise) |"
    done
}

micro() {
    cargo bench --locked --quiet --package concord-dispatcher \
        --package concord-runtime --bench decision --bench turns -- --warm-up-time 0.5 --measurement-time 2
}

# Also rewrites the plots of the paper's set-up.
simulation() {
    local workload quantum cores ours=(--profile paper --policy new-first --jbsq 4)
    for workload in bimodal-ycsb bimodal-usr; do
        options=(--workload "$workload" --pooled --slo 'p99.9<=50x')
        simulate_into paper '' --workers 14 --profile paper,shinjuku --quantum 5us,2us --report "$results/plot.html"
        save_plot "paper-$workload.svg"
        for quantum in 5us 2us; do
            simulate_into paper "our defaults, quantum $quantum" --workers 14 --quantum "$quantum" "${ours[@]}"
        done
        simulate_into groups '' --cores 16,64,128 "${ours[@]}"
        for cores in 64:1 64:4; do
            simulate_into groups "${cores%:*} cores, \`--dispatchers ${cores#*:}\`" --dispatchers "${cores#*:}" \
                --workers $((${cores%:*} - ${cores#*:})) "${ours[@]}"
        done
    done
    cores_table paper
    echo
    cores_table groups
}
