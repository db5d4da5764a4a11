"""The two kinds of plot that the notebooks share."""

from __future__ import annotations

from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from records import Record, Result


def _size_text(size: float, _position: int) -> str:
    return f"{size / 1024:g}K" if size >= 1024 else f"{size:g}"


def _log_axes(title: str, across: str) -> Axes:
    _, axes = plt.subplots(figsize=(7.5, 3.6), dpi=90, layout="constrained")
    axes.set(title=title, xlabel=across, ylabel="µs", yscale="log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    return axes


def by_size(title: str, records: dict[str, Record], percentile: float = 50) -> None:
    """Plots one percentile of each record against the size of the message."""
    axes = _log_axes(title, "bytes")
    for label, record in records.items():
        style = "o-" if record.basis == "measured" else ".--"
        axes.plot(*record.by_size(percentile), style, label=label)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FuncFormatter(_size_text))
    axes.legend()


def tails(title: str, results: dict[str, Result]) -> None:
    """Plots each result's times by percentile, on a log scale that expands the tail."""
    axes = _log_axes(title, "percentile")
    for label, result in results.items():
        axes.plot(*result.tail(), label=label)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda n, _: f"{100 - 100 / n:g}"))
    axes.legend()
