#!/bin/bash
# Wall time for one 64-byte message under `muslin exec`, beside the real tcp;ofi_rxm.
#
# usage: exec/benches/speed.sh [PATH-TO-A-RELEASE-BUILD-OF-MUSLIN]
#
# The two sides of a ratio take turns, and each counts its median of five. It needs libfabric-bin,
# Open MPI, iproute2 and user namespaces.
set -euo pipefail
muslin=${1:-target/release/muslin}
round_trips=${ROUND_TRIPS:-50000}

if [[ -z ${IN_NAMESPACE:-} ]]; then
    IN_NAMESPACE=1 exec unshare -rn "$0" "$@"
fi
ip link set lo up
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
mpicc -O2 -o "$scratch/mpi_pingpong" "$(dirname "$0")/mpi_pingpong.c"

on_model() { "$muslin" exec --on sim:tcp-rxm-1.17 --timeout 5m -- "$@" 2>/dev/null; }

# fi_pingpong's own figure is in virtual time, so take a run of one round trip from a long run.
pingpong_on_model() {
    local count start spans=()
    for count in "$round_trips" 1; do
        local side=(fi_pingpong -p muslin -e rdm -S 64 -I "$count")
        start=$(date +%s%N)
        on_model "${side[@]}" : "${side[@]}" 127.0.0.1 >/dev/null || return
        spans+=($(($(date +%s%N) - start)))
    done
    echo $(((spans[0] - spans[1]) / (2 * round_trips)))
}

pingpong_for_real() {
    local side=(timeout 120 fi_pingpong -p 'tcp;ofi_rxm' -e rdm -S 64 -I "$round_trips")
    "${side[@]}" >/dev/null &
    sleep 1
    "${side[@]}" 127.0.0.1 | awk 'END { print int($7 * 1000) }' && wait $!
}

mpi_on_model() { on_model mpirun -np "$1" "$scratch/mpi_pingpong" "$round_trips"; }

mpi_for_real() {
    timeout 120 mpirun --allow-run-as-root -np 2 --oversubscribe --mca pml cm --mca mtl ofi --mca btl self \
        --mca mtl_ofi_provider_include 'tcp;ofi_rxm' "$scratch/mpi_pingpong" "$round_trips"
}

median() { printf '%s\n' "$@" | sort -n | sed -n 3p; }

ratio() {
    local ours=() theirs=()
    for _ in 1 2 3 4 5; do
        ours+=("$($2)")
        theirs+=("$($3)")
    done
    awk -v what="$1" -v a="$(median "${ours[@]}")" -v b="$(median "${theirs[@]}")" \
        'BEGIN { printf "%-42s %5.1f us / %5.1f us = %.1f\n", what, a / 1000, b / 1000, a / b }'
}

ratio "fi_pingpong, model over real" pingpong_on_model pingpong_for_real
ratio "Open MPI, model over real" "mpi_on_model 2" mpi_for_real
ratio "Open MPI on the model, 64 ranks over 2" "mpi_on_model 64" "mpi_on_model 2"
