"""A test that runs over many seeds and models."""

from __future__ import annotations

import os
import re
import shlex
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ._report import Report
from ._target import Program, Replay, Target, bounds, unrepeatable

_VARIABLE = "MUSLIN_REPLAY"
_FOLDER = Path("muslin-replays")
_checks_run: Counter[str] = Counter()


class CheckFailed(AssertionError):
    """A `Check` found a failure."""

    def __init__(self, message: str, seed: int, report: Report | None = None) -> None:
        super().__init__(message)
        self.seed = seed
        self.report = report


@dataclass(frozen=True)
class Check:
    """Runs a program over many seeds and models, and raises `CheckFailed` at the first failure."""

    _targets: tuple[Target, ...]
    _seeds: range = range(1000)

    @classmethod
    def on(cls, models: Iterable[str | Target] | str | Target) -> Check:
        """Checks two ranks under seeds 0 to 999 on each model: a name, a path or a target."""
        listed = [models] if isinstance(models, str | Target) else models
        return cls(tuple(map(_target_of, listed)))

    def _each(self, change: Callable[[Target], Target]) -> Check:
        return replace(self, _targets=tuple(map(change, self._targets)))

    def seeds(self, seeds: range) -> Check:
        return replace(self, _seeds=seeds)

    def ranks(self, ranks: int) -> Check:
        return self._each(lambda target: target.ranks(ranks))

    def fault(self, fault: str) -> Check:
        return self._each(lambda target: target.fault(fault))

    def max_operations(self, operations: int) -> Check:
        return self._each(lambda target: target.max_operations(operations))

    def hang_after(self, seconds: float) -> Check:
        return self._each(lambda target: target.hang_after(seconds))

    def run(self, program: Program) -> None:
        """Searches, or if `MUSLIN_REPLAY` names a file that this check wrote, runs only that."""
        __tracebackhide__ = True
        if not self._targets:
            raise ValueError("a check needs at least one model")
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
        _checks_run[test] += 1
        identity = (test, _checks_run[test])
        saved = Replay.from_file(path) if (path := os.environ.get(_VARIABLE)) else None
        if saved and saved._replay.test() == identity:
            failure = _run_again(saved, program)
        else:
            failure = self._search(identity, program)
        if failure:
            raise failure from (None if failure.report is None else failure.report.exception)

    def _search(self, identity: tuple[str, int], program: Program) -> CheckFailed | None:
        for target in self._targets:
            _, _, seed = target._target.search(bounds(self._seeds), True, program)
            if seed is None:
                continue
            headline = f"seed {seed} fails on {target}"
            shrunk = target.seed(seed)._target.shrink(program, identity)
            if shrunk is None:
                return CheckFailed(f"{headline}\n\n{unrepeatable(seed)}", seed)
            replay = Replay(shrunk)
            report = replay.run(program).report
            saved = _save(replay, report, identity[0])
            return CheckFailed(f"{headline}\n\n{report}\n\n{replay}\n\n{saved}", seed, report)
        return None


def _target_of(model: str | Target) -> Target:
    if isinstance(model, Target):
        return model
    return Target(model if model.startswith(("sim:", "ofi:", "nic:")) else f"sim:{model}")


def _from_here(test: str) -> str:
    """pytest names a test from its root folder, which may lie above the current one."""
    file, separator, name = test.partition("::")
    found = (
        folder / file for folder in (Path.cwd(), *Path.cwd().parents) if (folder / file).is_file()
    )
    return os.path.relpath(next(found, file or ".")) + separator + name


def _run_again(replay: Replay, program: Program) -> CheckFailed | None:
    replayed = replay.run(program)
    report, seed = replayed.report, replay.seed()
    verdict = (
        f"Diverged: {replayed.divergence}" if replayed.divergence else "This is the saved run."
    )
    text = f"{report}\n\n{replay}\n\n{verdict}"
    if report.is_ok():
        print(text)
        return None
    return CheckFailed(f"seed {seed} fails on {report.target}\n\n{text}", seed, report)


def _save(replay: Replay, report: Report, test: str) -> str:
    """Writes the replay and its timeline, and says how to use them."""
    name = re.sub(r"\W+", "_", test.rpartition("::")[2], flags=re.ASCII)[:64] or "check"
    path = (_FOLDER / f"{name}-{zlib.crc32(replay._replay.to_toml().encode()):08x}.toml").absolute()
    try:
        _FOLDER.mkdir(exist_ok=True)
        (_FOLDER / ".gitignore").write_text("*\n", encoding="utf-8")
        replay.save(path)
        report.save_timeline(path.with_suffix(".html"))
    except OSError as error:
        return f"The replay was not saved: {error}"
    command = f"{_VARIABLE}={shlex.quote(str(path))} pytest {shlex.quote(_from_here(test))}"
    how = command if test else f"muslin.Replay.from_file({str(path)!r}).run(program)"
    return f"Its timeline is in:\n  {path.with_suffix('.html')}\nReplay it with:\n  {how}"
