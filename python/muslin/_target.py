"""Where a program runs, and searches of its seeds."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from . import _display, _native
from ._report import Report

Program = Callable[[_native.Job], Awaitable[object]]
"""An `async def` that takes a `Job`. Every rank runs it."""


class Target:
    """A model or a real provider: `sim:MODEL`, `sim:PATH.toml` or `ofi:PROVIDER`.

    Each setting gives a new target. A model ignores those for real providers, and the reverse.
    """

    def __init__(self, name: str) -> None:
        self._target = _native.Target(name)

    @classmethod
    def _of(cls, native: _native.Target) -> Target:
        target = cls.__new__(cls)
        target._target = native
        return target

    def _change(self, setting: str, value: object = None) -> Target:
        return self._of(self._target.change(setting, value))

    @classmethod
    def from_toml(cls, model: str) -> Target:
        """The model that this text of a model file describes."""
        return cls._of(_native.Target.of_model(model))

    def ranks(self, ranks: int) -> Target:
        """How many ranks run the program. The default is 2."""
        return self._change("ranks", ranks)

    def seed(self, seed: int) -> Target:
        """Every seed but the default, 0, adds legal delays."""
        return self._change("seed", seed)

    def fault(self, fault: str) -> Target:
        """Allows one more fault on a model, such as `"lost-message"` or `"death:rank=1,at=5us"`."""
        return self._change("fault", fault)

    def ranks_per_host(self, ranks: int) -> Target:
        return self._change("ranks_per_host", ranks)

    def nics(self, nics: int) -> Target:
        """How many NICs each simulated host has."""
        return self._change("nics", nics)

    def plain_timing(self) -> Target:
        """Leaves out the seed's delays, so that times are the model's own."""
        return self._change("plain_timing")

    def max_operations(self, operations: int) -> Target:
        """How many operations a simulated run may post before it counts as hung."""
        return self._change("max_operations", operations)

    def hang_after(self, seconds: float) -> Target:
        """How long a run may make no progress. On a model that is virtual time."""
        return self._change("hang_after", seconds)

    def with_(self, rule: str) -> Target:
        """Adds a rule from the catalogue."""
        return self._change("with", rule)

    def without(self, rule: str) -> Target:
        """Switches one of the model's rules off."""
        return self._change("without", rule)

    def set(self, variable: str, value: str | int) -> Target:
        """Gives a value to an environment variable of the modelled provider's."""
        return self._change("set", (variable, str(value)))

    def limit(self, pool: str, size: int) -> Target:
        """Gives one of the model's pools another size."""
        return self._change("limit", (pool, size))

    def fabric(self, name: str) -> Target:
        """A real provider's fabric, such as `efa-direct`."""
        return self._change("fabric", name)

    def domain(self, name: str) -> Target:
        """A real provider's domain, such as `mlx5_0`."""
        return self._change("domain", name)

    def bind(self, address: str) -> Target:
        """A real provider's local address. The default is loopback."""
        return self._change("bind", address)

    def run(self, program: Program) -> Report:
        """Runs `program` on every rank, until all have returned, one fails or the run hangs."""
        return Report(self._target.run(program))

    def search(self, seeds: range, program: Program) -> SearchSummary:
        """Runs `program` under each seed, and shrinks the first failure."""
        runs, failures, first = self._target.search(bounds(seeds), False, program)
        if first is None:
            return SearchSummary(runs, failures, None, None, None)
        failing = self.seed(first)
        replay = failing.shrink(program)
        report = replay.run(program).report if replay else failing.run(program)
        return SearchSummary(runs, failures, first, replay, report)

    def shrink(self, program: Program) -> Replay | None:
        """Cuts this seed's failure down to its causes. `None` unless it fails, and fails again."""
        shrunk = self._target.shrink(program, None)
        return shrunk and Replay(shrunk)

    def __str__(self) -> str:
        return str(self._target)

    def __repr__(self) -> str:
        return f"<Target {self}>"


def bounds(seeds: range) -> tuple[int, int]:
    if not isinstance(seeds, range) or not seeds or seeds.step != 1 or seeds.start < 0:
        raise ValueError(
            f"seeds are a range of consecutive numbers, such as range(100), not {seeds}"
        )
    return seeds.start, seeds.stop


class Replay:
    """A failing run, cut down to the fewest faults and delays that still make it fail."""

    def __init__(self, native: _native.Replay) -> None:
        self._replay = native

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Replay:
        return cls(_native.Replay(path))

    def save(self, path: str | PathLike[str]) -> None:
        Path(path).write_text(self._replay.to_toml(), encoding="utf-8")

    def seed(self) -> int:
        return self._replay.seed()

    def causes(self) -> list[str]:
        """Each fault or delay that it needs, as a sentence."""
        return self._replay.causes()

    def run(self, program: Program) -> Replayed:
        """Runs `program` with exactly the saved causes, on the saved model."""
        run, divergence = self._replay.run(program)
        return Replayed(Report(run), divergence)

    def __repr__(self) -> str:
        return str(self._replay)


@dataclass(frozen=True)
class Replayed:
    """A run of a `Replay`."""

    report: Report
    divergence: str | None
    """Where it first differed from the saved run, if it did."""


@dataclass(frozen=True, repr=False)
class SearchSummary:
    """What a search found. It is true if every seed passed."""

    runs: int
    failures: int
    first_failing_seed: int | None
    replay: Replay | None
    """That seed's failure, shrunk. `None` if it did not repeat."""
    report: Report | None
    """The run of that replay."""

    def __bool__(self) -> bool:
        return self.failures == 0

    def _headline(self) -> str:
        if self.first_failing_seed is None:
            return f"All {self.runs} seeds passed."
        causes = self.replay or unrepeatable(self.first_failing_seed)
        return f"{self.failures} of {self.runs} seeds failed.\n\n{causes}"

    def __repr__(self) -> str:
        return self._headline() + ("" if self.report is None else f"\n\n{self.report}")

    def _repr_html_(self) -> str:
        shown = "" if self.report is None else self.report._repr_html_()
        return _display.text(self._headline()) + shown


def unrepeatable(seed: int) -> str:
    return (
        f"Seed {seed} failed, and passed when it was run again. Look for state that outlives "
        "a run, a real clock, or `random` without `job.seed()`."
    )
