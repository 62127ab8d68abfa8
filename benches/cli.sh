#!/usr/bin/env bash
# The teejoin command beside DuckDB, Miller and jaq, as whole processes, on the jobs of benches/jobs.
# Needs GNU time, and on the PATH mlr 6.21 and jaq, which conda-forge has.
#
#   benches/cli.sh [CASE...]   builds the release binary and measures it
#   SCALE, ROUNDS              multiplies the sizes of the inputs; runs of each job
#   PEERS                      of "duckdb mlr jaq", those to run
#   TEEJOIN                    a binary to measure instead
#   WORK                       a folder that keeps the inputs for the next time
set -euo pipefail
export LC_ALL=C
cd "$(dirname "$0")/.."
jobs=$PWD/benches/jobs duckdb=$PWD/target/servers/duckdb
rounds=${ROUNDS:-5} peers=${PEERS:-duckdb mlr jaq}

gnu_time=$(type -P time) || { echo "GNU time is not installed" >&2; exit 2; }
.ci/duckdb
if [ -z "${TEEJOIN:-}" ]; then
    cargo build --release -p teejoin-cli --features parquet
    TEEJOIN=$(realpath "${CARGO_TARGET_DIR:-target}/release/teejoin")
fi
work=${WORK:-$(mktemp -d)}
watched=
trap '[ -z "$watched" ] || kill "$watched"; [ -n "${WORK:-}" ] || rm -rf "$work"' EXIT
mkdir -p "$work" && cd "$work"
[ -e access.log ] || "$duckdb" -cmd "SET VARIABLE scale = ${SCALE:-1}" < "$jobs/inputs.sql"
LOG_LINES=$(wc -l < access.log)
export LOG_LINES

median() { sort -g | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'; }

# row CASE OURS PEER UNIT TARGET CONDITION, where the condition is on `ours` and `peer`.
row() {
    awk -v name="$1" -v ours="$2" -v peer="$3" -v unit="$4" -v target="$5" 'BEGIN {
        printf "%-28s %12s %12s %8s %10s %s\n", name, sprintf("%.3f %s", ours, unit),
            peer == "-" ? peer : sprintf("%.3f %s", peer, unit),
            peer == "-" ? peer : sprintf("%.2fx", peer / ours), target, ('"$6"') ? "ok" : "MISS" }'
}

# Each of these runs a job, and leaves its result in ours.* or peer.*.
with_input() {
    if [ "$1" = stdin ]; then cat routes.csv | "${@:2}"; else "${@:2}"; fi
}
run_ours() {
    local meter=("$gnu_time" -f %M -o kb)
    # It would add its own start.
    [ "$1" != ten-rows ] || meter=()
    with_input "$1" "${meter[@]}" "$TEEJOIN" run --quiet "$jobs/$1.yaml"
}
run_duckdb() { with_input "$1" "$duckdb" -f "$jobs/$1.sql"; }

# These two have only the jobs that they are meant for. Miller has no exact decimals.
run_mlr() {
    local routes=(filter '$count >= 1000' then stats1 -a sum,count -f count -g origin)
    local paid=(filter '$status == "paid"' then stats1 -a sum,count -f quantity -g customer)
    case $1 in
        narrow) mlr --c2l "${routes[@]}" routes.csv ;;
        stdin) with_input stdin mlr --c2l "${routes[@]}" ;;
        small-files) mlr --c2l "${routes[@]}" parts/*/*.csv ;;
        ten-rows) mlr --c2l "${routes[@]}" ten.csv ;;
        wide) mlr --c2l "${paid[@]}" orders.csv ;;
        gzip) mlr --c2l "${paid[@]}" orders.csv.gz ;;
        nested) mlr --jsonl filter '$kind == "buy" || $user.age < 25' events.jsonl ;;
        csv-to-jsonl) mlr --c2l cat orders.csv ;;
        jsonl-to-csv) mlr --l2c cat orders.jsonl ;;
        sort) mlr --csv sort -f customer -nr id orders.csv ;;
        lookup) mlr --c2l join -j customer -f customers.csv \
            then stats1 -a sum -f quantity -g country,segment orders.csv ;;
        *) return 3 ;;
    esac > "peer.$format"
}

run_jaq() {
    [ "$1" = nested ] || return 3
    jaq -c 'select(.kind == "buy" or .user.age < 25)' events.jsonl > peer.jsonl
}

# Adds the seconds that TOOL takes for JOB to TOOL.times.
timed() {
    if [ "$1" = ours ]; then rm -rf ours.*; else rm -rf peer.*; fi
    local start=$EPOCHREALTIME
    "run_$1" "$2" || return
    local end=$EPOCHREALTIME
    awk -v start="$start" -v end="$end" 'BEGIN { print end - start }' >> "$1.times"
}

# Of JOB's result in FILE. It is the same for any spelling of a number or a time, and any order of groups.
digest() {
    local place=0
    case $1 in sort | nested | *-to-*) place="row_number() OVER ()" ;; esac
    local table="'$2'"
    [ ! -d "$2" ] || table="read_json('$2/*/*', hive_partitioning = false)"
    "$duckdb" -csv -noheader -c "SELECT count(*), sum(digest) FROM (SELECT hash(t, $place) AS digest FROM $table t)"
}

# The tools run in turns, and must agree. A peer that takes twice DuckDB's time runs only once.
race() {
    local job=$1 format=jsonl due=$peers round peer status expected
    ! grep -q write_csv "$jobs/$job.yaml" || format=csv
    ! grep -q write_parquet "$jobs/$job.yaml" || format=parquet
    rm -f ./*.times
    for round in $(seq "$rounds"); do
        timed ours "$job"
        [ "$round" != 1 ] || expected=$(digest "$job" "ours.$format")
        for peer in $due; do
            status=0
            timed "$peer" "$job" || status=$?
            [ $status = 0 ] || [ $status = 3 ] || exit $status
            if [ $status = 0 ] && [ "$round" = 1 ] && [ "$(digest "$job" "peer.$format")" != "$expected" ]; then
                echo "$job: the result differs from that of $peer" >&2
                exit 1
            fi
            if [ $status = 3 ] || awk 'NR == 1 { first = $1 } END { exit !($1 > 2 * first) }' duckdb.times "$peer.times"; then
                due=${due/$peer/}
            fi
        done
    done
    local ours best
    ours=$(median < ours.times)
    read -r best peer < <(for peer in $peers; do
        [ ! -e "$peer.times" ] || echo "$(median < "$peer.times") $peer"
    done | sort -g)
    row "$job-vs-$peer" "$ours" "$best" s ">=1x" "peer >= ours"
    echo "$ours $best" >> results
    case $job in
        ten-rows) row "$job" "$ours" - s "<0.01s" "ours < 0.01" ;;
        # Their memory is mostly state.
        sort | lookup) ;;
        *) row "$job-resident" "$(awk '{ print $1 * 1024 / 1e6 }' kb)" - MB "<64MB" "ours < 64" ;;
    esac
}

# The routes, so many times over.
endless_routes() {
    head -n 1 routes.csv
    for _ in $(seq "${1:-100000}"); do tail -n +2 routes.csv || break; done
}

# Here the peer is our own run on a tenth of the input.
tenfold() {
    local times
    for times in 1 10; do
        endless_routes $times | "$gnu_time" -f "%e %M" -o "used.$times" "$TEEJOIN" run --quiet "$jobs/stdin.yaml"
    done
    read -r seconds kb < used.1
    read -r more_seconds more_kb < used.10
    row tenfold-time "$more_seconds" "$seconds" s "<=12x" "ours <= 12 * peer"
    row tenfold-resident $((more_kb / 1000)) $((kb / 1000)) MB "<=+25%" "ours <= 1.25 * peer"
}

# Edits the script of a run that is reading as fast as it can. The run itself reports the time.
edits() {
    cp "$jobs/stdin.yaml" live.yaml
    rm -f log edits
    mkfifo log
    # The generator ends when its pipe does.
    "$TEEJOIN" run --watch live.yaml < <(endless_routes) > /dev/null 2> log &
    watched=$!
    exec 3< log
    sleep 1
    for limit in $(seq 1001 1021); do
        sed "s/>= 1000/>= $limit/" "$jobs/stdin.yaml" > live.yaml
        line=
        until [[ $line == *" applied "* ]]; do
            read -r -t 30 line <&3 || { echo "an edit was not applied: $line" >&2; exit 1; }
        done
        line=${line% ms}
        echo "${line##* }" >> edits
        sleep 0.05
    done
    kill "$watched"
    wait "$watched" || true
    watched=
    row watch-edit-median "$(median < edits)" - ms "<10ms" "ours < 10"
    row watch-edit-slowest "$(sort -g edits | tail -n 1)" - ms "<10ms" "ours < 10"
}

cases=("$@")
[ $# != 0 ] || cases=($(basename -s .yaml "$jobs"/*.yaml) tenfold edits)
rm -f results
printf '%-28s %12s %12s %8s %10s\n' case ours peer ratio target
for case in "${cases[@]}"; do
    if [ -e "$jobs/$case.yaml" ]; then race "$case"; else "$case"; fi
done
[ ! -e results ] || row geometric-mean $(awk '{ ours += log($1); peer += log($2) }
    END { print exp(ours / NR), exp(peer / NR) }' results) s ">=2x" "peer >= 2 * ours"
