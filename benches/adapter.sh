#!/bin/bash
# Compares the wall time of a message under `exec`: ibv_rc_pingpong on the simulated adapter, over
# fi_pingpong on a model. Needs Debian's ibverbs-utils and libfabric-bin. RUNS sets the runs per figure.
set -euo pipefail
cd "$(dirname "$0")/.."
[[ -n ${MUSLIN:-} ]] || cargo build --quiet --release -p muslin-cli
muslin=${MUSLIN:-${CARGO_TARGET_DIR:-target}/release/muslin}
rounds=30000

on_adapter() { "$muslin" exec --on nic:roce -- ibv_rc_pingpong -g 0 -s 64 -n "$1" : ibv_rc_pingpong -g 0 -s 64 -n "$1" localhost; }
on_model() { "$muslin" exec --on sim:verbs-rxm -- fi_pingpong -e rdm -S 64 -I "$1" : fi_pingpong -e rdm -S 64 -I "$1" 127.0.0.1; }

microseconds() {
    local start=${EPOCHREALTIME/[.,]/}
    "$@" >/dev/null 2>&1 || { echo "failed: $*" >&2 && exit 1; }
    echo $((${EPOCHREALTIME/[.,]/} - start))
}

# The two take turns, since a shared machine changes pace. A run of one round is the cost of starting.
declare -A best
for _ in $(seq "${RUNS:-5}"); do
    for run in {on_adapter,on_model}" "{1,$rounds}; do
        # shellcheck disable=SC2086
        this=$(microseconds $run)
        best[$run]=$((this < ${best[$run]:-this + 1} ? this : ${best[$run]:-0}))
    done
done
each() { echo $(((${best[$1 $rounds]} - ${best[$1 1]}) * 1000 / (2 * (rounds - 1)))); }
awk -v a="$(each on_adapter)" -v b="$(each on_model)" \
    'BEGIN { printf "ns for a message, adapter over model: %d / %d = %.2f\n", a, b, a / b }'
