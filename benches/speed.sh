#!/bin/bash
# Measures the simulator beside madsim, turmoil and SimGrid, and prints the ratios of docs/contributing/speed.md.
# Needs Linux, two idle cores, g++ and Debian's libsimgrid-dev. RUNS sets the runs per figure.
set -euo pipefail
cd "$(dirname "$0")/.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
PATH=$target/release/examples:$target/peers/release:$PATH

cargo build --quiet --release --example throughput --example scaling
# Each peer is built from its own folder, so that madsim's .cargo/config.toml applies.
for crate in madsim turmoil; do
    (cd "benches/peers/$crate" && CARGO_TARGET_DIR=$target/peers cargo build --quiet --release)
done
g++ -std=c++17 -O2 benches/peers/simgrid/main.cpp -lsimgrid -o "$target/peers/release/peerbench-simgrid"
simgrid="peerbench-simgrid --cfg=network/model:CM02 --cfg=network/crosstraffic:0 --log=root.thres:warning"
benches/forty-rules.sh >"$target/forty-rules.toml"
cd "$target"

field() { sed -E "s/.*$1=([0-9]+).*/\1/"; }
# Every program prints its rate first.
rate() { $1 | sed -E 's/^[a-z_]+=([0-9]+).*/\1/'; }
row() { awk -v what="$1" -v a="$2" -v b="$3" 'BEGIN { printf "%-46s %9d / %9d = %.2f\n", what, a, b, a / b }'; }

# The best rate of one command over the best of another. They take turns, since a shared machine
# changes pace.
ratio() {
    local a=0 b=0 this
    for _ in $(seq "${RUNS:-5}"); do
        this=$(rate "$2") && a=$((this > a ? this : a))
        this=$(rate "$3") && b=$((this > b ? this : b))
    done
    row "$1" "$a" "$b"
}

pingpong="throughput pingpong 500000" ring="throughput ring 1000 1000"
ratio "ping-pong over madsim" "$pingpong" "peerbench-madsim pingpong 200000"
ratio "ping-pong on strict over madsim" "$pingpong strict" "peerbench-madsim pingpong 200000"
ratio "ping-pong over turmoil" "$pingpong" "peerbench-turmoil pingpong 50000"
ratio "ping-pong over SimGrid" "$pingpong" "$simgrid pingpong 50000"
ratio "ring of 1,000 over madsim" "$ring" "peerbench-madsim ring 1000 300"
ratio "ring of 1,000 over SimGrid" "$ring" "$simgrid ring 1000 50"
ratio "ring of 100 over turmoil" "throughput ring 100 10000" "peerbench-turmoil ring 100 30"

short=$($ring) huge=$(throughput ring 100000 100) long=$(throughput ring 1000 10000)
row "ring of 100,000 over ring of 1,000" "$(field per_second <<<"$huge")" "$(field per_second <<<"$long")"
row "ring of 100,000, KiB over 400 MiB" "$(field peak_rss_kib <<<"$huge")" 409600
row "KiB in a run ten times as long" "$(field peak_rss_kib <<<"$long")" "$(field peak_rss_kib <<<"$short")"
for queue in posted unexpected; do
    ratio "cost with 100,000 $queue over 10" "scaling $queue 10 500000" "scaling $queue 100000 500000"
done
ratio "cost of a message, all-to-all of 512 over 128" "scaling all-to-all 128" "scaling all-to-all 512"
ratio "1 MiB writes over memcpy" "scaling write 5000" "scaling memcpy 5000"
ratio "seeds a second on two cores over one" "taskset -c 0,1 scaling search 20000" "taskset -c 0 scaling search 10000"
ratio "40 rules that never fire over none" "$pingpong forty-rules.toml" "$pingpong ideal"
