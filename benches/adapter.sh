#!/bin/bash
# Compares the wall time of a message under `exec`: ibv_rc_pingpong on the simulated adapter, over
# fi_pingpong on a model. Needs Debian's ibverbs-utils and libfabric-bin. RUNS sets the runs per figure.
set -euo pipefail
cd "$(dirname "$0")/.."
cargo build --quiet --release -p muslin-cli
muslin=${CARGO_TARGET_DIR:-target}/release/muslin
rounds=20000

on_adapter() {
    local program=(ibv_rc_pingpong -g 0 -s "$1" -n "$2")
    "$muslin" exec --on nic:roce -- "${program[@]}" : "${program[@]}" localhost
}
on_model() {
    local program=(fi_pingpong -e rdm -S "$1" -I "$2")
    "$muslin" exec --on sim:verbs-rxm-1.17 -- "${program[@]}" : "${program[@]}" 127.0.0.1
}

microseconds() {
    local start=${EPOCHREALTIME/[.,]/}
    "$@" >/dev/null 2>&1 || { echo "failed: $*" >&2 && exit 1; }
    echo $((${EPOCHREALTIME/[.,]/} - start))
}

# A run of one round is the cost of starting.
each() { echo $(((${best[$1 $rounds]} - ${best[$1 1]}) * 1000 / (2 * (rounds - 1)))); }

for size in 4096 64; do
    declare -A best=()
    # The two take turns, since a shared machine changes pace.
    for _ in $(seq "${RUNS:-5}"); do
        for target in on_adapter on_model; do
            for count in 1 $rounds; do
                this=$(microseconds $target $size "$count") known=${best[$target $count]:-}
                [[ -n $known && $known -le $this ]] || best[$target $count]=$this
            done
        done
    done
    awk -v size=$size -v a="$(each on_adapter)" -v b="$(each on_model)" \
        'BEGIN { printf "ns for a message of %4d bytes, adapter over model: %6d / %6d = %.2f\n", size, a, b, a / b }'
done
