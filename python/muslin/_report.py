"""How a run ended, and why."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Literal

from . import _display, _native

Outcome = Literal["ok", "hang", "wrong", "error", "stopped"]


@dataclass(frozen=True)
class Finding:
    """One problem or notable behaviour that a run found."""

    kind: str
    blame: Literal["program", "provider", "unspecified"]
    rule: str | None
    message: str
    rank: int | None
    site: str | None
    """The file and line."""
    cause: str | None
    advice: str | None
    standing: str | None
    evidence: str | None
    link: str | None
    logged: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Cost:
    """The virtual time of a simulated run, and the posts that were accepted, over all ranks."""

    time_ns: int
    sends: int
    receives: int
    writes: int
    reads: int
    atomics: int
    bytes: int
    """The bytes of all but the receives."""

    def time(self) -> float:
        """In seconds."""
        return self.time_ns / 1e9

    def operations(self) -> int:
        return self.sends + self.receives + self.writes + self.reads + self.atomics


class Report:
    """The result of one run. It prints as the command's do, and a notebook adds its timeline."""

    target: str
    seed: int
    outcome: Outcome
    findings: list[Finding]
    digest: str | None
    """A hash of all that the ranks were told. A real provider has none."""
    cost: Cost | None
    """A real provider has none."""
    observations: dict[str, str]
    exception: BaseException | None
    """What ended the first rank to fail, with its traceback."""

    def __init__(self, run: _native.Run) -> None:
        fields = json.loads(run.json())
        self._run = run
        self.target, self.seed, self.outcome = fields["target"], fields["seed"], fields["outcome"]
        self.findings = [Finding(**finding) for finding in fields["findings"]]
        self.digest, self.observations = fields["digest"], fields["observed"]
        self.cost = Cost(**fields["cost"]) if "cost" in fields else None
        self.exception = run.exception

    def is_ok(self) -> bool:
        return self.outcome == "ok"

    def __bool__(self) -> bool:
        """So that `assert target.run(program)` cannot pass for a run that failed."""
        return self.is_ok()

    def observed(self, name: str) -> str | None:
        """The value that a rank gave to `Job.observe` under this name."""
        return self.observations.get(name)

    def save_timeline(self, path: str | PathLike[str]) -> None:
        """Writes one page that needs no network, or for a name in `.json`, a trace for Perfetto."""
        content = self._run.perfetto() if Path(path).suffix == ".json" else self._run.html()
        if content is None:
            raise ValueError(f"{self.target} has no timeline; only a model has")
        Path(path).write_text(content, encoding="utf-8")

    def __repr__(self) -> str:
        return str(self._run)

    def _repr_html_(self) -> str:
        page = self._run.html()
        return _display.text(self) + (_display.timeline(page, self._run.ranks) if page else "")
