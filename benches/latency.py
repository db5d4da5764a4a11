#!/usr/bin/env python3
"""Measures how close calibrated models come to real providers, and what `bench` itself costs.

It rewrites the figures in docs/reference/calibrate.md and the software models' timing in
models/data/timing/. Run it on an idle machine with two cores or more, with libfabric and
fi_pingpong installed. Everything runs on loopback, in a network namespace of its own.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SIZES = "8,64,256,512,1K,2K,4K,8K,16K,32K,64K,128K,256K,512K"
HELD_OUT = [256, 1 << 10, 16 << 10, 64 << 10, 256 << 10]
CORES = sorted(os.sched_getaffinity(0))[:2]
PIN = ",".join(map(str, CORES))

# Each provider, its model, what fi_pingpong sends 64 B with, and the iterations of one such run.
TARGETS = [("shm", "shm-1.17", "inject", 500_000), ("tcp;ofi_rxm", "tcp-rxm-1.17", "send", 30_000)]
TURNS = 25
MODEL_SWEEPS = {
    "small.rec": "--sizes 8,64,512,2K,4K,8K,16K --iters 3000",
    "large.rec": "--sizes 32K,64K,128K,256K,512K --iters 300",
    "windows.rec": "--sizes 8,512,4K,8K,16K,32K,128K,256K --window 32 --iters 15",
}
DATAGRAM_SWEEPS = {
    "small.rec": "--sizes 8,64,256,512,1K,1472 --iters 3000",
    "windows.rec": "--sizes 8,512,1472 --window 32 --iters 100",
}
# The provider, endpoint type and model behind each file of timing, by libfabric's version.
MODELS = {
    "1.17": [
        ("shm", "rdm", "shm-1.17"),
        ("tcp-rxm", "rdm", "tcp-rxm-1.17"),
        ("udp-rxd", "rdm", "udp-rxd-1.17"),
        ("net", "rdm", "net-1.17"),
        ("tcp", "msg", "tcp-msg-1.17"),
        ("udp", "dgram", "udp-1.17"),
    ],
    "2.6": [
        ("shm", "rdm", "shm-2.6"),
        ("tcp-rxm", "rdm", "tcp-rxm-2.6"),
        ("udp-rxd", "rdm", "udp-rxd-2.6"),
        ("tcp", "rdm", "tcp-2.6"),
    ],
}


def muslin(*words: str | Path, library: str | None = None) -> dict[str, Any]:
    """Runs the command and returns its JSON."""
    environment = os.environ | ({"LD_LIBRARY_PATH": library} if library else {})
    command = [os.environ["MUSLIN"], *map(str, words), "--json"]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return dict(json.loads(done.stdout))


def median_error(rows: list[dict[str, Any]], key: str) -> str:
    return f"{statistics.median(abs(row[key] - 1) for row in rows):.1%}"


def accuracy(provider: str, model: str) -> list[str]:
    """The three errors of a fitted model, each beside that of a second real run."""
    sweep = ["--on", f"ofi:{provider}", "--sizes", SIZES, "--window", "1,16,64", "--pin", PIN]
    for name in ("first.rec", "second.rec"):
        muslin("bench", "tagged", *sweep, "--out", name)
    held_out = ["--hold-out", ",".join(map(str, HELD_OUT)), "--hold-out-windows", "16"]
    muslin("calibrate", "first.rec", "--base", model, *held_out, "--out", "fitted.toml")
    errors = []
    for other in ("sim:fitted.toml", "second.rec"):
        rows = muslin("compare", "first.rec", other)["rows"]
        unseen = [row for row in rows if row["window"] == 1 and row["size"] in HELD_OUT]
        windowed = [row for row in rows if row["window"] == 16]
        figures = [(unseen, "p50_ratio"), (unseen, "p99_ratio"), (windowed, "bandwidth_ratio")]
        errors.append([median_error(*figure) for figure in figures])
    return [f"{fitted} ({real})" for fitted, real in zip(*errors, strict=True)]


def fi_pingpong_ns(provider: str, iterations: int, port: int) -> float:
    """The mean of one run, as its client prints it."""
    command = ["fi_pingpong", "-p", provider, "-e", "rdm", "-S", "64", "-I", str(iterations)]
    pinned = [["timeout", "120", "taskset", "-c", str(core), *command] for core in CORES]
    with subprocess.Popen([*pinned[0], "-B", str(port)], stdout=subprocess.DEVNULL):
        time.sleep(0.5)
        printed = subprocess.check_output([*pinned[1], "-P", str(port), "127.0.0.1"], text=True)
    megabytes_per_s, microseconds = map(float, printed.split()[-3:-1])
    # Both have two decimals, so the larger is the more exact.
    return 64_000 / megabytes_per_s if megabytes_per_s > microseconds else microseconds * 1000


def measure_cost() -> None:
    """Prints our mean over fi_pingpong's, from runs that take turns."""
    for index, (provider, _, op, iterations) in enumerate(TARGETS):
        run = ["--on", f"ofi:{provider}", "--sizes", "64", "--iters", str(iterations), "--pin", PIN]
        ours, theirs = [], []
        for turn in range(TURNS):
            theirs.append(fi_pingpong_ns(provider, iterations, 20_000 + TURNS * index + turn))
            ours.append(muslin("bench", op, *run, "--runs", "1")["results"][0]["mean_ns"])
        figures = [
            ("best", min(ours), min(theirs)),
            ("median", statistics.median(ours), statistics.median(theirs)),
        ]
        for name, own, peer in figures:
            print(f"{provider}, {name} run: {own / peer:.2f} ({own:,.0f} ns over {peer:,.0f} ns)")


def measure_targets() -> None:
    load = os.getloadavg()[0]
    columns = [accuracy(provider, model) for provider, model, *_ in TARGETS]
    labels = [
        "p50, on sizes that the fit did not see",
        "p99, on the same sizes",
        "Bandwidth at a window of 16, fitted on 1 and 64",
    ]
    rank = json.loads(Path("first.rec").read_text(encoding="utf-8"))["setup"]["ranks"][0]
    lines = ["| What | `shm` | `tcp;ofi_rxm` |", "|---|---|---|"]
    lines += [f"| {' | '.join(row)} |" for row in zip(labels, *columns, strict=True)]
    lines += [
        "",
        f"Measured with libfabric {rank['library']} on {os.cpu_count()} cores ({rank['cpu']}),",
        f"with a load average of {load:.1f} at the start.",
    ]
    figures = "\n".join(lines)
    print(figures)
    page = ROOT / "docs/reference/calibrate.md"
    marked = r"(?s)(<!-- figures -->\n).*?(<!-- end of figures -->)"
    text = re.sub(marked, lambda old: f"{old[1]}{figures}\n{old[2]}", page.read_text("utf-8"))
    page.write_text(text, encoding="utf-8")


def use_own_timing(model: str) -> None:
    """Points a model at the file of timing that has its name."""
    path = ROOT / f"models/data/models/{model}.toml"
    text = re.sub(r"(?m)^timing = .*\n", "", path.read_text(encoding="utf-8"))
    text = re.sub(r"(?m)^summary = .*\n", rf'\g<0>timing = "{model}"\n', text, count=1)
    path.write_text(text, encoding="utf-8")


def calibrate_models(library: str | None) -> None:
    """Refits the models of the libfabric in this folder, or of the installed one."""
    probe = muslin(
        "bench", "send", "--on", "ofi:shm", "--sizes", "8", "--iters", "1", library=library
    )
    version = ".".join(probe["setup"]["ranks"][0]["library"].split(".")[:2])
    if version not in MODELS:
        sys.exit(f"there are no models of libfabric {version}")
    for provider, endpoint, model in MODELS[version]:
        op = "tagged" if endpoint == "rdm" else "send"
        run = ["bench", op, "--on", f"ofi:{provider}", "--endpoint", endpoint, "--pin", PIN]
        sweeps = DATAGRAM_SWEEPS if endpoint == "dgram" else MODEL_SWEEPS
        for name, sweep in sweeps.items():
            muslin(*run, *sweep.split(), "--out", name, library=library)
        out = ROOT / f"models/data/timing/{model}.toml"
        fit = muslin("calibrate", *sweeps, "--base", model, "--timing-only", "--out", out)
        use_own_timing(model)
        print(f"{model}: p50 within {fit['fitted']['p50_error']:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["targets", "cost", "models"], help="do one part")
    parser.add_argument("--library", help="a folder with a second libfabric, to refit its models")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        subprocess.run(["cargo", "build", "--release", "--bin", "muslin"], cwd=ROOT, check=True)
        target = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
        os.environ["MUSLIN"] = str(target / "release/muslin")
        isolate = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        os.execvp("unshare", [*isolate, sys.executable, *sys.argv, "--isolated"])
    libraries = [None, os.path.abspath(options.library)] if options.library else [None]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        if options.only in (None, "targets"):
            measure_targets()
        if options.only in (None, "cost"):
            measure_cost()
        if options.only in (None, "models"):
            for library in libraries:
                calibrate_models(library)


if __name__ == "__main__":
    main()
