#!/usr/bin/env python3
"""Measures how often `muslin compare` is wrong on real tcp, and the smallest slowdown that it sees.

Each trial records the same run twice, one after the other, on loopback in a network namespace of
its own. A third record has a planted slowdown: a preloaded library makes each send of the provider
wait. Run it on an idle machine with two cores or more, with libfabric and a C compiler installed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BENCH = ["bench", "tagged", "--on", "ofi:tcp-rxm", "--sizes", "64"]


def muslin(*words: str, **environment: str) -> dict[str, Any]:
    """Runs the command and returns its JSON."""
    command = [os.environ["MUSLIN"], *words, "--json"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, check=False)
    if done.returncode > 1:
        sys.exit(done.stderr.decode())
    return dict(json.loads(done.stdout))


def record(name: str, delay_ns: float) -> float:
    """Saves a record whose sends each wait this long, and returns its median."""
    planted = {"LD_PRELOAD": os.path.abspath("slow_send.so"), "SEND_DELAY_NS": f"{delay_ns:.0f}"}
    return float(muslin(*BENCH, "--out", name, **planted)["results"][0]["p50_ns"])


def report(title: str, comparisons: list[dict[str, Any]]) -> None:
    verdicts = Counter(it["verdict"] for it in comparisons)
    ratio = statistics.median(it["rows"][0]["p50_ratio"] for it in comparisons)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    print(f"{title} (median ratio {ratio:.2f}): {counts}", flush=True)


def measure(trials: int, slowdowns: list[float]) -> None:
    source = ROOT / "benches/slow_send.c"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", "slow_send.so", source], check=True)
    results: dict[tuple[float, str], list[dict[str, Any]]] = {}
    for _ in range(trials):
        median_ns = record("a.rec", 0)
        for slowdown in [1.0, *slowdowns]:
            record("b.rec", (slowdown - 1) * median_ns)
            for threshold in ("10%", "0%"):
                comparison = muslin("compare", "a.rec", "b.rec", "--threshold", threshold)
                results.setdefault((slowdown, threshold), []).append(comparison)
    for (slowdown, threshold), comparisons in results.items():
        report(f"planted {slowdown:.2f}, --threshold {threshold}", comparisons)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--slowdowns", type=float, nargs="+", default=[1.8, 1.4, 1.2])
    options = parser.parse_args()
    if "MUSLIN" not in os.environ:
        subprocess.run(["cargo", "build", "--release", "--bin", "muslin"], cwd=ROOT, check=True)
        target = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
        os.environ["MUSLIN"] = str(target / "release/muslin")
        isolate = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        os.execvp("unshare", [*isolate, sys.executable, *sys.argv])
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        measure(options.trials, options.slowdowns)


if __name__ == "__main__":
    main()
