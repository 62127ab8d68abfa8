#!/usr/bin/env bash
# The teejoin command beside Miller and jq, as whole processes. Needs mlr, jq and GNU time.
#
#   benches/cli.sh            builds the release binary and measures it
#   ROWS, RECORDS, ROUNDS     the size of the CSV input and of the JSON input; runs of each
#   TEEJOIN                   a binary to measure instead
#   TEEJOIN_DATA              repeats the real routes instead of making some up
set -euo pipefail
export LC_ALL=C
cd "$(dirname "$0")/.."
rows=${ROWS:-5000000} records=${RECORDS:-1000000} rounds=${ROUNDS:-5}
pipelines=examples/pipelines

gnu_time=$(type -P time) || { echo "GNU time is not installed" >&2; exit 2; }
if [ -z "${TEEJOIN:-}" ]; then
    cargo build --release -p teejoin-cli
    TEEJOIN=${CARGO_TARGET_DIR:-target}/release/teejoin
fi
work=$(mktemp -d)
watched=
trap '[ -z "$watched" ] || kill "$watched"; rm -rf "$work"' EXIT

if [ -n "${TEEJOIN_DATA:-}" ]; then
    tail -n +2 "$TEEJOIN_DATA/airports/flights-airport.csv"
else
    # A generator of its own, since each awk's rand() differs.
    awk 'function draw(n) { seed = seed * 16807 % 2147483647; return seed % n }
        function code(n) { return sprintf("%c%c%c", 65 + n % 26, 65 + int(n / 26), 65 + n % 7) }
        BEGIN { seed = 1; for (i = 0; i < 5000; i++)
            print code(draw(300)) "," code(draw(300)) "," 1 + draw(1 + draw(5000)) }'
fi > "$work/routes"

routes_csv() {
    awk -v rows="$1" '{ route[n++] = $0 }
        END { print "origin,destination,count"; for (i = 0; i < rows; i++) print route[i % n] }' "$work/routes"
}

routes_jsonl() {
    routes_csv "$1" | awk -F, 'NR > 1 { printf "{\"origin\":\"%s\",\"destination\":\"%s\",\"count\":%d}\n", $1, $2, $3 }'
}

median() { sort -g | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'; }

# row CASE OURS PEER UNIT TARGET CONDITION, where the condition is on `ours` and `peer`.
row() {
    awk -v name="$1" -v ours="$2" -v peer="$3" -v unit="$4" -v target="$5" 'BEGIN {
        printf "%-28s %12s %12s %8s %10s %s\n", name, sprintf("%.3f %s", ours, unit),
            peer == "-" ? peer : sprintf("%.3f %s", peer, unit),
            peer == "-" ? peer : sprintf("%.2fx", peer / ours), target, ('"$6"') ? "ok" : "MISS" }'
}

# Adds the seconds that a command takes to NAME.times, and leaves its output in NAME.out.
timed() {
    local name=$1 start=$EPOCHREALTIME
    "${@:2}" > "$work/$name.out"
    awk -v start="$start" -v end="$EPOCHREALTIME" 'BEGIN { print end - start }' >> "$work/$name.times"
}

# race CASE PIPELINE INPUT FACTOR NORMALISE PEER...: the two run in turns, and must agree.
race() {
    rm -f "$work"/*.times
    for _ in $(seq "$rounds"); do
        timed ours "$TEEJOIN" run --quiet "$pipelines/$2" --set "INPUT=$3"
        timed peer "${@:6}" "$3"
    done
    "$5" < "$work/ours.out" > "$work/ours.result"
    "$5" < "$work/peer.out" > "$work/peer.result"
    if [ ! -s "$work/ours.result" ] || ! cmp "$work/ours.result" "$work/peer.result" >&2; then
        echo "$1: the results differ" >&2
        exit 1
    fi
    row "$1" "$(median < "$work/ours.times")" "$(median < "$work/peer.times")" s ">=$4x" "peer >= $4 * ours"
}

sums() { jq -c '[.origin, .flights // .count_sum, .routes // .count_count]' | sort; }

# Peak resident megabytes of: PIPELINE INPUT.
resident() {
    "$gnu_time" -f %M -o "$work/kb" "$TEEJOIN" run --quiet "$pipelines/$1" --set "INPUT=$2" > /dev/null
    awk '{ print $1 * 1024 / 1e6 }' "$work/kb"
}

# memory CASE PIPELINE INPUT GENERATOR SIZE. In the second row the peer is our own first size.
memory() {
    local file once tenfold
    file=$(resident "$2" "$3")
    once=$("$4" "$5" | resident "$2" -)
    tenfold=$("$4" $(($5 * 10)) | resident "$2" -)
    row "$1-resident" "$file" - MB "<50MB" "ours < 50"
    row "$1-resident-10x" "$tenfold" "$once" MB "<=+25%" "ours < 50 && ours <= 1.25 * peer"
}

# Edits the script of a run that is reading as fast as it can. The run itself reports the time.
edits() {
    cp "$pipelines/routes.yaml" "$work/live.yaml"
    mkfifo "$work/log"
    # The generator ends when its pipe does.
    "$TEEJOIN" run --watch "$work/live.yaml" --set INPUT=- < <(routes_csv 1e15) > /dev/null 2> "$work/log" &
    watched=$!
    exec 3< "$work/log"
    sleep 1
    for limit in $(seq 1001 1021); do
        sed "s/>= 1000/>= $limit/" "$pipelines/routes.yaml" > "$work/live.yaml"
        line=
        until [[ $line == applied* ]]; do
            read -r -t 30 line <&3 || { echo "an edit was not applied: $line" >&2; exit 1; }
        done
        line=${line% ms}
        echo "${line##* }" >> "$work/edits"
        sleep 0.05
    done
    kill "$watched"
    wait "$watched"
    watched=
    row watch-edit-median "$(median < "$work/edits")" - ms "<10ms" "ours < 10"
    row watch-edit-slowest "$(sort -g "$work/edits" | tail -n 1)" - ms "<10ms" "ours < 10"
}

routes_csv "$rows" > "$work/routes.csv"
routes_jsonl "$records" > "$work/routes.jsonl"
printf '%-28s %12s %12s %8s %10s\n' case ours peer ratio target
race routes-vs-mlr routes.yaml "$work/routes.csv" 3 sums \
    mlr --icsv --ojsonl filter '$count >= 1000' then stats1 -a sum,count -f count -g origin
race filter-jsonl-vs-jq filter-jsonl.yaml "$work/routes.jsonl" 5 cat jq -c 'select(.count >= 1000)'
memory routes routes.yaml "$work/routes.csv" routes_csv "$rows"
memory filter-jsonl filter-jsonl.yaml "$work/routes.jsonl" routes_jsonl "$records"
edits
