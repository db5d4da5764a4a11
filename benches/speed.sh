#!/bin/bash
# Measures the simulator beside madsim, turmoil and SimGrid, and prints the ratios of docs/speed.md.
# Needs Linux, two idle cores, g++ and Debian's libsimgrid-dev. RUNS sets the runs per figure.
set -euo pipefail
cd "$(dirname "$0")/.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
peers=$target/peers/release/peerbench
ours=$target/release/examples

cargo build --quiet --release -p muslin --example throughput --example scaling
# Each peer is built from its own folder, so that madsim's .cargo/config.toml applies.
for crate in madsim turmoil; do
    (cd "benches/peers/$crate" && CARGO_TARGET_DIR=$target/peers cargo build --quiet --release)
done
[[ $peers-simgrid -nt benches/peers/simgrid/main.cpp ]] ||
    g++ -std=c++17 -O2 benches/peers/simgrid/main.cpp -lsimgrid -o "$peers-simgrid"

# The line of the fastest run. Every program prints its rate first.
best() { for _ in $(seq "${RUNS:-3}"); do "$@" || exit; done | sort -t= -k2,2 -rn | sed -n 1p; }
field() { sed -E "s/.*$1=([0-9.]+).*/\1/"; }
rate() { best "$@" | sed -E 's/^[a-z_]+=([0-9]+).*/\1/'; }
row() { awk -v what="$1" -v a="$2" -v b="$3" 'BEGIN { printf "%-52s %10d / %10d = %.2f\n", what, a, b, a / b }'; }

simgrid=("$peers-simgrid" --cfg=network/model:CM02 --cfg=network/crosstraffic:0 --log=root.thres:warning)
pingpong=$(rate "$ours/throughput" pingpong 500000)
row "ping-pong over madsim" "$pingpong" "$(rate "$peers-madsim" pingpong 300000)"
row "ping-pong over turmoil" "$pingpong" "$(rate "$peers-turmoil" pingpong 100000)"
row "ping-pong over SimGrid" "$pingpong" "$(rate "${simgrid[@]}" pingpong 100000)"
short=$(best "$ours/throughput" ring 1000 1000)
ring=$(field messages_per_second <<<"$short")
row "ring of 1,000 over madsim" "$ring" "$(rate "$peers-madsim" ring 1000 500)"
row "ring of 1,000 over SimGrid" "$ring" "$(rate "${simgrid[@]}" ring 1000 100)"
row "ring of 100 over turmoil" "$(rate "$ours/throughput" ring 100 10000)" "$(rate "$peers-turmoil" ring 100 100)"

huge=$(best "$ours/throughput" ring 100000 30)
row "ring of 100,000 over ring of 1,000" "$(field messages_per_second <<<"$huge")" "$ring"
row "ring of 100,000, KiB over 400 MiB" "$(field peak_rss_kib <<<"$huge")" 409600
row "KiB in a run ten times as long" "$("$ours/throughput" ring 1000 10000 | field peak_rss_kib)" "$(field peak_rss_kib <<<"$short")"
for queue in posted unexpected; do
    row "cost with 100,000 $queue over 10" "$(rate "$ours/scaling" $queue 10 1000000)" "$(rate "$ours/scaling" $queue 100000 1000000)"
done
row "1 MiB writes over memcpy" "$(rate "$ours/scaling" write 10000)" "$(rate "$ours/scaling" memcpy 10000)"
one_core=$(rate taskset -c 0 "$ours/scaling" search 10000)
row "seeds a second on one core over 20,000" "$one_core" 20000
row "search on two cores over one" "$(rate taskset -c 0,1 "$ours/scaling" search 20000)" "$one_core"

# Rules for sends and receives at every point, whose sizes, flags or facts this traffic never has.
model=$target/forty-rules.toml
{
    printf 'format = 1\nname = "forty-rules"\nextends = "ideal"\n'
    for number in $(seq 40); do
        conditions=("size = \">${number}K\"" 'flags = "FENCE"' 'is = "self"' 'flags = "MSG"' 'is = "selective"')
        effects=('refuse = "FI_EIO"' 'drop = "entry"' 'hold = "until-matched"' 'edit = { len = 0 }')
        printf '[[rule]]\nname = "rule-%d"\nwhen = { %s }\nthen = { %s }\n' \
            "$number" "${conditions[number % 5]}" "${effects[number % 4]}"
    done
} >"$model"
row "40 rules that never fire over none" "$(rate "$ours/throughput" pingpong 500000 "$model")" "$(rate "$ours/throughput" pingpong 500000 ideal)"
