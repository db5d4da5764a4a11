"""Latency records: measuring them, reading them and comparing them."""

from __future__ import annotations

import json
import subprocess
import tempfile
from dataclasses import dataclass, field, fields
from os import PathLike
from pathlib import Path

from . import _display, _native
from ._command import COMMAND
from ._target import Target


@dataclass(frozen=True)
class Measurement:
    """The times of one operation at one size. A figure that its source did not give is `None`."""

    op: str
    size: int
    window: int
    senders: int
    timed: str
    count: int
    min_ns: int | None
    mean_ns: float | None
    p50_ns: int | None
    p90_ns: int | None
    p99_ns: int | None
    p999_ns: int | None
    max_ns: int | None
    messages_per_s: float | None
    retries: int
    errors: int
    unfinished: int
    _place: tuple[_native.Record, int] = field(repr=False, compare=False)

    def quantile_ns(self, quantile: float) -> int | None:
        """The time that this share of the samples, from 0 to 1, did not exceed."""
        if not 0 <= quantile <= 1:
            raise ValueError(f"a quantile lies between 0 and 1, and {quantile} does not")
        record, index = self._place
        return record.quantile_ns(index, quantile)


class Record:
    """Latencies, with their histograms. It prints as a table, and a notebook shows its plots."""

    target: str
    basis: str
    """`measured`, `simulated` or `imported`."""
    results: list[Measurement]

    def __init__(self, native: _native.Record) -> None:
        self._record = native
        summary = json.loads(native.json())
        self.target, self.basis = summary["target"], summary["basis"]
        names = [it.name for it in fields(Measurement) if it.repr]
        self.results = [
            Measurement(**{name: result[name] for name in names}, _place=(native, index))
            for index, result in enumerate(summary["results"])
        ]

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Record:
        """Reads a record, or the output of OSU's benchmarks, perftest or `fi_pingpong`."""
        return cls(_native.Record(path))

    def save(self, path: str | PathLike[str]) -> None:
        """A name that ends in `.csv` gets a table, and one in `.html` a page."""
        self._record.save(path)

    def find(self, size: int, window: int = 1, op: str | None = None) -> Measurement:
        for result in self.results:
            if (result.size, result.window) == (size, window) and op in (None, result.op):
                return result
        raise KeyError(f"{self.target} has no {op or 'result'} at size {size} and window {window}")

    def __repr__(self) -> str:
        return str(self._record)

    def _repr_html_(self) -> str:
        return _display.plots(self._record.html())


class Recorder:
    """Times every operation of a program, from its post until its completion is read."""

    def __init__(self) -> None:
        self._recorder = _native.Recorder()

    def wrap(self, job: _native.Job) -> _native.Job:
        """The same job, with all that is opened from it timed."""
        return self._recorder.wrap(job)

    def add(self, name: str, size: int, seconds: float) -> None:
        """Adds a time that the program took itself, such as that of a request and its retries."""
        self._recorder.add(name, size, seconds)

    def record(self, target: Target | str) -> Record:
        """All that it has seen so far."""
        return Record(self._recorder.record(str(target)))


@dataclass(frozen=True)
class Comparison:
    """Two records side by side, as `muslin compare` prints them. A notebook shows the plots."""

    text: str
    html: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return _display.plots(self.html)


def compare(a: Record, b: Record, names: tuple[str, str] | None = None) -> Comparison:
    """Pairs the results of two records. By default each is named by its target."""
    first, second = names or (a.target, b.target)
    return Comparison(*a._record.compare(first, b._record, second))


def command(*arguments: object) -> str:
    """Runs the `muslin` command, and returns what it printed. Any status but 0 is an exception."""
    words = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        raise RuntimeError(f"muslin exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def bench(op: str, on: str, **flags: object) -> Record:
    """Runs `muslin bench`. Each keyword is a flag: `sizes="8,4K"`, `bidirectional=True`."""
    words = []
    for name, value in flags.items():
        flag = "--" + name.rstrip("_").replace("_", "-")
        if isinstance(value, list | tuple):
            value = ",".join(map(str, value))
        if value is not False and value is not None:
            words.append(flag if value is True else f"{flag}={value}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "bench.rec")
        command("bench", op, "--on", on, "--out", path, *words)
        return Record.from_file(path)
