# The sections of scripts/bench for `concord run`: other people's servers, from Debian's and crates.io's sources, with no line
# changed. Each is built twice by the same compiler, with probes and without. The server has one core, and the client the other.
# shellcheck shell=bash disable=SC2154

# Unpacks Debian's sources, with package lists of its own, so that the machine's stay as they are.
fetch_debian_sources() {
    local release apt=(apt-get -qq -o "Dir::Etc::SourceList=$sources/debian.list" -o Dir::Etc::SourceParts=/dev/null
        -o "Dir::State::Lists=$sources/apt" -o "Dir::Cache=$sources/apt")
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    mkdir -p "$sources/apt/partial"
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian $release main" \
        >"$sources/debian.list"
    "${apt[@]}" update
    (cd "$sources" && "${apt[@]}" source cpp-httplib memcached >&2 && mv cpp-httplib-*/ httplib && mv memcached-*/ memcached)
}

# Sets `services`, a directory with NAME-probed and NAME-plain for each.
build_services() {
    scripts/setup dpkg-source:dpkg-dev /usr/include/event2:libevent-dev
    sources=$target/bench/unchanged/sources
    services=$target/bench/unchanged/$("$concord" cc --version | sha256sum | cut -c-16)
    [[ -e $sources/memcached ]] || fetch_debian_sources
    mkdir -p "$services"
    ln -sf "$concord" "$services/concord-cc"
    ln -sf "$concord" "$services/concord-c++"
    build_c_services probed "$services/concord-cc" "$services/concord-c++" &
    build_c_services plain clang-22 clang++-22
    wait $!
    build_tiny_http
    ln -sf "$probed/tiny-http" "$services/tiny_http-probed"
    ln -sf "$plain/tiny-http" "$services/tiny_http-plain"
}

# The name of a build, then its two compilers.
build_c_services() {
    [[ $services/httplib-$1 -nt bench/unchanged/httplib.cpp ]] ||
        "$3" -O2 -isystem "$sources/httplib" bench/unchanged/httplib.cpp -pthread -o "$services/httplib-$1"
    [[ ! -e $services/memcached-$1 ]] || return 0
    cp -a "$sources/memcached" "$services/$1"
    # Debian's patches make the generated files look out of date, and a newer compiler has warnings that memcached makes errors.
    (cd "$services/$1" && touch aclocal.m4 && touch configure Makefile.in config.h.in doc/Makefile.in &&
        ./configure --quiet --disable-docs --disable-coverage CC="$2" && make --silent CFLAGS='-O2 -g -pthread -w') >&2
    ln -s "$1/memcached" "$services/memcached-$1"
}

# A service, then how many threads an HTTP one has. It runs as $way says. Sets `started`, `url`, and `cheap` for the load generator.
start_service() {
    local command=("$services/$1-plain")
    [[ $way != Concord ]] || command=("$concord" run -- "$services/$1-probed")
    if [[ $1 == memcached ]]; then
        port=$(free_port)
        taskset -c "$server_core" "${command[@]}" --listen 127.0.0.1 --port "$port" --user "$(id -un)" &
        started=$!
        until sleep 0.2 && (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do
            kill -0 "$started"
        done
        url=memcached://127.0.0.1:$port cheap=("$url" --workload bench/unchanged/cache.toml)
    else
        command+=("$2")
        [[ $way != *SCHED_IDLE* ]] || command+=(idle)
        start_on "$server_core" "${command[@]}"
        url=http://127.0.0.1:$port cheap=("$url/cheap")
    fi
}

stop_service() {
    kill "$started"
    wait "$started" || true
}

# Arguments go to the load generator, whose result is in $results/run. Adds to that the server's CPU time, in µs a request.
drive() {
    local before
    before=$(cpu_nanoseconds "$started")
    # The status is 1 if the server falls behind.
    taskset -c "$client_core" "$concord" load "$@" --seed "${round:-1}" --json >"$results/raw" || [[ -s $results/raw ]]
    jq --argjson cpu $(($(cpu_nanoseconds "$started") - before)) '.cpu_us = $cpu / 1e3 / .completed' "$results/raw" >"$results/run"
}

# A table's name, a row's, then a jq expression for an object of columns.
tabulate() {
    jq -c --arg row "$2" "$3"' | to_entries[] | {row: $row, column: .key, value: (.value // infinite | round)}' \
        "$results/run" | tee -a "$results/$1" >&2
}

# A service, then a rate. An idle connection of cpp-httplib's sleeps for 1 ms after each 10, so there are few enough that none is idle for that long.
drive_mix() {
    start_service "$1" 64
    drive "$url" --workload bench/unchanged/mix.toml --connections 48 --separate-classes --rate "$2" --duration 4s
    stop_service
}

measure_tails() {
    local way rate cheap_latency='(.latency_us | del(.max) | with_entries(.key += ", µs"))'
    # The rate that takes 60% of the core on plain threads.
    way=threads drive_mix "$1" 4k
    rate=$(jq '6e5 / .cpu_us | round' "$results/run")
    for way in Concord threads "threads, heavy ones at \`SCHED_IDLE\`"; do
        drive_mix "$1" "$rate"
        tabulate tails "$1: $way" "(.classes.cheap | $cheap_latency)"' + {"Heavy p95, µs": .classes.heavy.latency_us.p95,
            "CPU, %": (.cpu_us * .completed_rate / 1e4)}'
    done
    way=threads start_service "$1" 64
    drive "${cheap[@]}" --connections 24 --rate "$rate" --duration 3s
    stop_service
    tabulate tails "$1: threads, no heavy ones" "$cheap_latency"
}

measure_cheap() {
    local way
    for way in Concord threads; do
        start_service "$1" 64
        drive "${cheap[@]}" --connections 64 --pipeline 1 --rate 400k --duration 1500ms
        tabulate cheap "$1: $way" '{"Most requests a second": .completed_rate}'
        stop_service
        start_service "$1" 64
        # The first run warms the server up, and loads any keys.
        drive "${cheap[@]}" --connections 8 --rate 2k --duration 300ms
        measure_light_load "$1: $way"
        stop_service
    done
}

# A row's name. CPU is taken in the middle of the run, so that connecting and loading keys do not count.
measure_light_load() {
    local before after
    drive "${cheap[@]}" --connections 8 --rate 500 --duration 3s &
    sleep 1
    before=$(cpu_nanoseconds "$started")
    sleep 2
    after=$(cpu_nanoseconds "$started")
    wait $!
    tabulate cheap "$1" "{\"CPU at 500 a second, µs a request\": ($((after - before)) / 2e3 / .completed_rate)}"
}

resident_kibibytes() {
    awk '/^(VmRSS|VmPTE):/ { sum += $2 } END { print sum }' "/proc/$started/status"
}

# A service, the size of its pool, then flags for the load generator. Each thread serves a request.
measure_memory() {
    local way
    for way in Concord threads; do
        start_service "$1" "$2"
        drive "${cheap[@]}" "${@:3}" --rate 4k --duration 3s
        tabulate memory "$1: $way" "$(awk '/^VmHWM:/ { peak = $2 } /^Threads:/ { threads = $2 }
            END { printf "{\"Peak resident, MiB\": %d, Threads: %d}", peak / 1024, threads }' "/proc/$started/status")"
        stop_service
    done
}

unchanged() {
    local server_core client_core round service
    choose_cores
    build_services
    ulimit -n "$(ulimit -Hn)"
    # tiny_http adds a thread for each connection. cpp-httplib's would each wake 100 times a second, so there they wait in its pool.
    measure_memory tiny_http 100 --connections 9900
    measure_memory httplib 10000 --header 'Connection: close'
    for ((round = 1; round <= rounds; round++)); do
        for service in httplib tiny_http; do
            measure_tails "$service"
        done
        for service in httplib tiny_http memcached; do
            measure_cheap "$service"
        done
    done
    median_table 'Cheap requests beside heavy ones' "$results/tails"
    echo
    median_table 'Cheap requests alone' "$results/cheap"
    echo
    median_table 'With 10,000 threads' "$results/memory"
}

# Connections that come and go, on the three services at once. Fails if a request is lost, or if memory at the end is over 5% above
# that after a third of the time.
churn() {
    local server_core client_core service way=Concord runs=()
    choose_cores
    build_services
    printf '| Service | Requests | Lost or failed | KiB after each third |\n|---|---|---|---|\n'
    for service in httplib tiny_http memcached; do
        mkdir "$results/$service"
        results=$results/$service churn_one "$service" &
        runs+=($!)
    done
    for service in "${runs[@]}"; do
        wait "$service"
    done
}

churn_one() {
    local third until sizes=() client
    start_service "$1" 64
    # Each run opens its connections anew. An HTTP one also has a new connection for each request.
    client=("$url" --workload bench/unchanged/mix.toml --header 'Connection: close')
    [[ $1 != memcached ]] || client=("${cheap[@]}")
    for third in 1 2 3; do
        until=$((SECONDS + ${MINUTES:-10} * 20))
        while ((SECONDS < until)); do
            round=$third drive "${client[@]}" --connections 48 --rate 300 --duration 5s
            cat "$results/run" >>"$results/runs"
        done
        sizes+=("$(resident_kibibytes)")
    done
    stop_service
    jq -rs --arg name "$1" --arg sizes "${sizes[*]}" '"| \($name) | \(map(.sent) | add) | \(map(.sent - .completed) | add) | \($sizes) |"' "$results/runs"
    jq -se 'all(.sent == .completed)' "$results/runs" >/dev/null
    ((sizes[2] * 100 <= sizes[0] * 105))
}

# The services' own test suites, on plain threads and under `concord run`. Each has a network of its own, with only loopback.
suites() {
    scripts/setup ip:iproute2 openssl:openssl prove:perl /usr/include/gtest:libgtest-dev /usr/include/openssl:libssl-dev /usr/include/zlib.h:zlib1g-dev
    local launcher suite
    build_services
    build_suites
    printf '| Suite | Run by | Result |\n|---|---|---|\n'
    for launcher in env "$concord run --" "$concord run --stress ${STRESS:-1} --"; do
        for suite in httplib tiny_http memcached; do
            {
                unshare --map-current-user --keep-caps --net bash -c "ip link set lo up; $(declare -f "test_$suite"); test_$suite \"\$@\"" \
                    - "$services" "$launcher" >"$services/$suite.log" 2>&1 && verdict=passed || verdict="FAILED: see $services/$suite.log"
                echo "| $suite | \`${launcher#"${concord%/*}/"}\` | $verdict |"
            } &
        done
        wait
    done | tee "$results/suites"
    ! grep -q FAILED "$results/suites"
}

build_suites() {
    if [[ ! -e $services/httplib-test/test ]]; then
        cp -a "$sources/httplib/test" "$services/httplib-test"
        (cd "$services/httplib-test" && make --silent cert.pem && "$services/concord-c++" -O1 -w -I"$sources/httplib" \
            -DCPPHTTPLIB_OPENSSL_SUPPORT -DCPPHTTPLIB_ZLIB_SUPPORT test.cc include_httplib.cc \
            -lgtest -lgtest_main -lssl -lcrypto -lz -pthread -o test) >&2
    fi
    if [[ ! -e $services/tiny_http-tests ]]; then
        local crate
        crate=$(mktemp -d -p "$results")
        cp -a "$(cargo metadata --locked --format-version 1 | jq -r '.packages[] | select(.name == "tiny_http").manifest_path | rtrimstr("Cargo.toml")')." "$crate"
        "$concord" cargo test --manifest-path "$crate/Cargo.toml" --release --lib --tests --no-run --message-format json |
            jq -r 'select(.profile.test).executable' | xargs -d '\n' install -D -t "$services/tiny_http-tests"
    fi
    [[ -e $services/probed/memcached-itself ]] || mv "$services/probed/memcached-debug" "$services/probed/memcached-itself"
}

# Each of these gets the directory of the services, and the words to put before a program.
test_httplib() {
    cd "$1/httplib-test" && $2 ./test --gtest_filter='-*Online*'
}

test_tiny_http() {
    local program
    for program in "$1"/tiny_http-tests/*; do
        $2 "$program" || return
    done
}

test_memcached() {
    cd "$1/probed" || return
    printf '#!/bin/sh\nexec %s %q "$@"\n' "$2" "$PWD/memcached-itself" >memcached-debug
    chmod +x memcached-debug
    ./testapp && prove --jobs 12 t
}
