#!/bin/sh
# Wall time for one 64-byte fi_pingpong message under `muslin exec`, beside the real tcp;ofi_rxm.
#
# usage: exec/bench.sh [PATH-TO-A-RELEASE-BUILD-OF-MUSLIN]
#
# Each figure is a long run less a run of one round trip, and the median of five. It needs
# libfabric-bin, iproute2 and user namespaces.
set -eu
muslin=${1:-target/release/muslin}
round_trips=${ROUND_TRIPS:-50000}

if [ -z "${IN_NAMESPACE:-}" ]; then
    IN_NAMESPACE=1 exec unshare -rn "$0" "$@"
fi
ip link set lo up

simulated() {
    "$muslin" exec --on sim:ideal -- \
        fi_pingpong -p muslin -e rdm -S 64 -I "$1" : fi_pingpong -p muslin -e rdm -S 64 -I "$1" 127.0.0.1
}

real() {
    timeout 120 fi_pingpong -p 'tcp;ofi_rxm' -e rdm -S 64 -I "$1" &
    sleep 1
    timeout 120 fi_pingpong -p 'tcp;ofi_rxm' -e rdm -S 64 -I "$1" 127.0.0.1 && wait $!
}

nanoseconds() {
    start=$(date +%s%N)
    "$@" >/dev/null 2>&1 || { echo "failed: $*" >&2; exit 1; }
    echo $(($(date +%s%N) - start))
}

per_message() {
    long=$(nanoseconds "$1" "$round_trips") && short=$(nanoseconds "$1" 1) &&
        echo $(((long - short) / (2 * round_trips)))
}

median() {
    printf '%s\n' "$@" | sort -n | sed -n 3p
}

ours='' theirs=''
for _ in 1 2 3 4 5; do
    ours="$ours $(per_message simulated)"
    theirs="$theirs $(per_message real)"
done
# shellcheck disable=SC2086
awk -v ours="$(median $ours)" -v theirs="$(median $theirs)" -v load="$(cut -d' ' -f1 /proc/loadavg)" 'BEGIN {
    printf "exec %.1f us, tcp;ofi_rxm %.1f us, ratio %.1f (load average %s)\n", ours / 1000, theirs / 1000, ours / theirs, load
}'
