"""Runs the `muslin` command and reads its latency records (see docs/reference/bench.md)."""

from __future__ import annotations

import json
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hdrh.histogram import HdrHistogram

VERSION = 2


@dataclass(frozen=True)
class Result:
    """The times of one operation at one size, in nanoseconds."""

    op: str
    size: int
    window: int
    count: int
    mean_ns: float | None
    messages_per_s: float | None
    unfinished: int
    encoded_histogram: str | None

    def percentiles_us(self, percentiles: list[float]) -> list[float]:
        """The times, in microseconds, that these percentages of the samples did not exceed."""
        if self.encoded_histogram is None:
            raise ValueError(f"{self.op} at {self.size} bytes has no histogram")
        histogram = HdrHistogram.decode(self.encoded_histogram)
        values = histogram.get_percentile_to_value_dict(percentiles)
        return [values[percentile] / 1000 for percentile in percentiles]

    def tail(self) -> tuple[list[float], list[float]]:
        """Values of n, and for each the time in microseconds that one sample in n exceeded."""
        one_in = [n for step in range(1, 90) if (n := 10 ** (step / 10)) <= self.count]
        return one_in, self.percentiles_us([100 - 100 / n for n in one_in])


@dataclass(frozen=True)
class Record:
    """One run. `basis` is `measured`, `simulated` or `imported`."""

    target: str
    basis: str
    results: list[Result]

    def find(self, size: int, window: int = 1, op: str | None = None) -> Result:
        """The result at this size and window."""
        for result in self.results:
            if (result.size, result.window) == (size, window) and op in (None, result.op):
                return result
        raise KeyError(f"{self.target} has no result at size {size} and window {window}")

    def by_size(self, percentile: float, window: int = 1) -> tuple[list[int], list[float]]:
        """The sizes, and this percentile of each in microseconds."""
        results = [result for result in self.results if result.window == window]
        times = [result.percentiles_us([percentile])[0] for result in results]
        return [result.size for result in results], times


def load(path: str | Path) -> Record:
    """Reads a file that `muslin bench --out` or `Record::save` wrote."""
    fields = json.loads(Path(path).read_text(encoding="utf-8"))
    if not isinstance(fields, dict) or fields.get("format") != "muslin-record":
        raise ValueError(f"{path} is not a Muslin record")
    if fields["version"] > VERSION:
        raise ValueError(f"{path} has version {fields['version']}; this reads up to {VERSION}")
    return Record(fields["target"], fields["basis"], [_result(one) for one in fields["results"]])


def _result(fields: dict[str, Any]) -> Result:
    return Result(
        op=fields["op"],
        size=fields["size"],
        window=fields["window"],
        count=fields["count"],
        mean_ns=fields["mean_ns"],
        messages_per_s=fields["messages_per_s"],
        unfinished=fields["unfinished"],
        encoded_histogram=fields.get("histogram"),
    )


def run(command: str) -> str:
    """Runs a command and returns what it printed. Unlike `!command`, a failure stops a notebook."""
    done = subprocess.run(shlex.split(command), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"`{command}` exited with {done.returncode}:\n{done.stderr}")
    return done.stdout
