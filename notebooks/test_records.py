"""Checks Muslin's files with HdrHistogram's own Python package. Needs `muslin` on the PATH."""

import csv
import json
from pathlib import Path

import pytest
from hdrh.histogram import HdrHistogram
from hdrh.log import HistogramLogReader

import records


@pytest.fixture
def figures(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> list[dict[str, int]]:
    """Writes one run in every format, and returns the figures that Muslin gives for it."""
    monkeypatch.chdir(tmp_path)
    printed = records.run(
        "muslin bench tagged --on sim:shm --sizes 8,64K --iters 500 --json"
        " --out a.rec --out a.csv --out a.hlog"
    )
    return list(json.loads(printed)["results"])


def test_the_log_reads_back(figures: list[dict[str, int]]) -> None:
    reader = HistogramLogReader("a.hlog", HdrHistogram(1, 2**42, 3))
    for expected in figures:
        histogram = reader.get_next_interval_histogram()
        assert histogram.get_total_count() == 500
        assert histogram.get_value_at_percentile(50) == pytest.approx(expected["p50_ns"], rel=2e-3)
        assert histogram.get_max_value() == pytest.approx(expected["max_ns"], rel=2e-3)
    assert reader.get_next_interval_histogram() is None
    reader.close()


def test_the_record_and_the_table_agree(figures: list[dict[str, int]]) -> None:
    sizes, medians = records.load("a.rec").by_size(50)
    assert sizes == [8, 65536]
    assert medians == pytest.approx([one["p50_ns"] / 1000 for one in figures], rel=2e-3)
    rows = csv.DictReader(Path("a.csv").read_text(encoding="utf-8").splitlines())
    assert [int(row["p99_ns"]) for row in rows] == [one["p99_ns"] for one in figures]


def test_a_newer_record_is_refused(tmp_path: Path) -> None:
    path = tmp_path / "new.rec"
    path.write_text('{"format": "muslin-record", "version": 2}', encoding="utf-8")
    with pytest.raises(ValueError, match="version 2"):
        records.load(path)
