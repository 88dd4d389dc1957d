# The sections of scripts/bench that measure `concord analyze`.
# shellcheck shell=bash disable=SC2154

# A number of keys. Prints `zippydb` with that many.
zippydb_with() {
    printf 'version = 1\n[keys]\ncount = %d\n' "$1"
    printf '[[class]]\nname = "%s"\nop = "%s"\nweight = %d\n' GET get 78 PUT put 13 DELETE delete 6 SCAN scan 3
}

# A label, then arguments of `concord analyze check`.
check_interface() {
    "$concord" analyze check "$results/leveldb.py" --tolerance off --json "${@:2}" | jq -r --arg name "$1" '
        .errors | group_by(.metric)[] | "| \($name) | \(.[0].metric) | \(map("\(.median_error * 1000 | round / 10) (\(.p95_error * 1000 | round / 10))") | join(" | ")) |"'
}

# Also rewrites LevelDB's interface in docs/.
interfaces() {
    local counting=$target/concord-count server started
    CONCORD_COUNT=1 "$concord" cargo build --release --locked \
        --target-dir "$counting" --package concord-leveldb
    server=$counting/x86_64-unknown-linux-gnu/release/concord-leveldb started=$SECONDS
    "$concord" analyze interface --workload zippydb -o "$results/leveldb.py" -- "$server" >/dev/null
    cp "$results/leveldb.py" docs/leveldb-interface.py
    echo "The interface took $((SECONDS - started)) s, and has $(wc -l <"$results/leveldb.py") lines."
    zippydb_with 150000 >"$results/larger.toml"
    printf '| Median (p95) error, %% | Metric | GET | PUT | DELETE | SCAN |\n|---|---|---|---|---|---|\n'
    check_interface "Other requests" --workload zippydb --seed 2 -- "$server"
    check_interface "Ten times the keys" --workload "$results/larger.toml" --seed 2 --samples 32 -- "$server"
    # Valgrind 3.19 cannot read clang's DWARF 5.
    strip --strip-debug -o "$results/ordinary" "$probed/concord-leveldb"
    check_interface "Other requests, costs of the ordinary build" --workload zippydb --seed 2 \
        --baseline "$(printf %q "$results/ordinary")" -- "$server"
}

# The tests compare with Valgrind, and print these rows.
functions() {
    local example started
    scripts/setup z3:z3
    printf '| Example | Paths | Resolution | Lines | Greatest error | At resolution 1 |\n|---|---|---|---|---|---|\n'
    rows_of functions::interfaces
    printf '\n| Table | Lines | Misses begin | Cachegrind, 10%% below; above | Misses at 2,000 keys; Cachegrind |\n|---|---|---|---|---|\n'
    rows_of functions::cache
    printf '\n| Function | Crate | Lines | Counters of loops | Of branches | Seconds |\n|---|---|---|---|---|---|\n'
    rows_of functions::third_party
    for example in router.c:route nat.c:translate bridge.c:forward firewall.c:filter words.rs:first_word_hash; do
        started=${EPOCHREALTIME/./}
        "$concord" analyze interface "examples/analysis/${example%:*}" --entry "${example#*:}" &>/dev/null
        echo "${example%:*} took $(((${EPOCHREALTIME/./} - started) / 1000)) ms."
    done
}

rows_of() {
    cargo test --locked --quiet --package concord-cli --test system -- \
        --include-ignored --show-output "$1" | grep '^| '
}
