"""Grades an answer: first its results, over models and seeds, and then its cost."""

from __future__ import annotations

import inspect
import math
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import _display
from .._errors import Wrong
from .._native import Job
from .._report import Cost, Report
from .._target import Target

Answer = Callable[..., Awaitable[Any]]

_SEEDS = range(40)
# Far above any answer's needs, and low enough that an endless loop is reported at once.
_MOST_OPERATIONS = 20_000
_LONGEST_SILENCE = 10.0


class _Refused(Wrong):
    pass


class _FabricOnly:
    """A job or endpoint without the calls that work outside the fabric, and so cost nothing."""

    def __init__(self, inner: object) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> object:
        if name in ("barrier", "exchange", "share", "publish", "lookup", "open"):
            raise _Refused(
                f"An answer may not call `{name}`, which works outside the simulated network. "
                "The grader opens the endpoint, and ends with a barrier."
            )
        return getattr(self._inner, name)


def chance(job: Job, purpose: object = None) -> random.Random:
    """Random numbers that every rank draws alike, and that differ between seeds."""
    return random.Random(f"{job.seed()} {purpose}")


def expect(got: object, wanted: object, what: str) -> None:
    """Fails unless they are equal, and says how they differ."""
    if got == wanted:
        return
    if isinstance(wanted, bytes) and isinstance(got, bytes | bytearray):
        if len(got) != len(wanted):
            raise Wrong(f"{what} has {len(got)} bytes, and should have {len(wanted)}.")
        first = next(at for at, (a, b) in enumerate(zip(got, wanted, strict=True)) if a != b)
        raise Wrong(f"{what} is {'all zeros' if not any(got) else f'wrong from byte {first} on'}.")
    if isinstance(wanted, list) and isinstance(got, list):
        if len(got) != len(wanted):
            raise Wrong(f"{what} has {len(got)} items, and should have {len(wanted)}.")
        for index, pair in enumerate(zip(got, wanted, strict=True)):
            expect(*pair, f"item {index} of {what}")
    if type(got) is not type(wanted):
        raise Wrong(f"{what} is of type {type(got).__name__}, not {type(wanted).__name__}.")
    raise Wrong(f"{what} is {got}, and should be {wanted}.")


@dataclass(frozen=True)
class Budget:
    """What a run may cost. The least that it can cost shows that the fabric carried the data."""

    time_us: float
    operations: int
    bytes: range
    advice: str

    def breach(self, cost: Cost) -> str | None:
        if cost.bytes < self.bytes.start:
            return (
                f"It moved {cost.bytes:,} bytes through the endpoint, and the task needs "
                f"{self.bytes.start:,}. A shared variable is no way to a real peer."
            )
        limits = [
            (cost.time_ns / 1000, self.time_us, "µs"),
            (cost.operations(), self.operations, "operations"),
            (cost.bytes, self.bytes.stop, "bytes"),
        ]
        over = [
            f"{math.ceil(used):,} {unit} of the {most:,.0f} allowed"
            for used, most, unit in limits
            if used > most
        ]
        return f"It is correct, but takes {' and '.join(over)}. {self.advice}" if over else None


@dataclass(frozen=True, repr=False)
class Grade:
    """The verdict on one answer. It is true if the answer passed."""

    exercise: str
    passed: bool
    message: str
    report: Report | None = None
    """The run that failed, or else the one whose cost was measured."""

    def __bool__(self) -> bool:
        return self.passed

    def headline(self) -> str:
        return f"{self.exercise}: {'passed' if self.passed else 'not yet'}. {self.message}"

    def __repr__(self) -> str:
        return self.headline() + (
            "" if self.passed or self.report is None else f"\n\n{self.report}"
        )

    def _repr_html_(self) -> str:
        colour = "#12917e" if self.passed else "#d1242f"
        style = f"border-left: 4px solid {colour}; padding-left: 8px"
        verdict = f'<div style="{style}">{_display.text(self.headline())}</div>'
        return verdict + ("" if self.report is None else self.report._repr_html_())


@dataclass(frozen=True)
class Exercise:
    """A task. Instructors may make their own."""

    name: str
    program: Callable[[Job, Answer], Awaitable[None]]
    """What every rank runs. It calls the answer, and checks what that did."""
    targets: Callable[[], Sequence[Target]]
    """Where the results are checked. The cost is measured on the first, under seed 0."""
    budget: Budget
    hints: Mapping[str, str] = field(default_factory=dict)
    """What to say at a rule, finding, outcome or words of the error. The first match wins."""

    def grade(self, answer: Answer) -> Grade:
        if not inspect.iscoroutinefunction(answer):
            return Grade(self.name, False, "The answer must be an `async def`.")

        def confined_answer(job: Job, endpoint: object, *arguments: object) -> Awaitable[object]:
            return answer(_FabricOnly(job), _FabricOnly(endpoint), *arguments)

        async def checked_answer(job: Job, *arguments: object) -> object:
            start = job.now()
            result = await confined_answer(job, *arguments)
            if result is None and job.now() == start:
                raise _Refused(
                    "The answer returned at once, without waiting for anything. "
                    "An operation is over only once you have awaited it."
                )
            return result

        def program(job: Job) -> Awaitable[None]:
            return self.program(job, confined_answer)

        targets = [
            it.max_operations(_MOST_OPERATIONS).hang_after(_LONGEST_SILENCE)
            for it in self.targets()
        ]
        # Under other seeds a rank may start so late that it has nothing to wait for.
        measured = targets[0].run(lambda job: self.program(job, checked_answer))
        if not measured.is_ok() or measured.cost is None:
            return self._failed(measured, [])
        for target in targets:
            for seed in map(target.seed, _SEEDS):
                if not (report := seed.run(program)).is_ok():
                    replay = seed.shrink(program)
                    shrunk = replay.run(program).report if replay else report
                    return self._failed(shrunk, replay.causes() if replay else [])
        if breach := self.budget.breach(measured.cost):
            return Grade(self.name, False, breach, measured)
        cost = measured.cost
        message = (
            f"It is correct in {len(targets) * len(_SEEDS)} runs. "
            f"It takes {cost.time_ns / 1000:,.1f} µs of the {self.budget.time_us:,.0f} allowed."
        )
        return Grade(self.name, True, message, measured)

    def _failed(self, report: Report, causes: list[str]) -> Grade:
        if isinstance(report.exception, NotImplementedError):
            return Grade(
                self.name, False, "Replace `raise NotImplementedError` with your protocol."
            )
        if isinstance(report.exception, _Refused):
            return Grade(self.name, False, str(report.exception))
        lines = [f"It ends as `{report.outcome}` on {report.target}, under seed {report.seed}."]
        lines += [f"  {cause}" for cause in causes[:4]]
        signs = {report.outcome, *(sign for it in report.findings for sign in (it.rule, it.kind))}
        # A slip of Python says nothing about the protocol, and its line is in the report.
        if report.exception is None or type(report.exception).__module__.startswith("muslin"):
            lines += [
                hint
                for sign, hint in self.hints.items()
                if sign in signs or (" " in sign and sign in str(report.exception))
            ][:1]
        return Grade(self.name, False, "\n".join(lines), report)
