"""Searches, replays, records and their display."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import muslin
from muslin import Caps, Record, Recorder, Replay, Target

FIXTURES = Path(__file__).parents[2] / "latency" / "tests" / "fixtures"


async def greet(job):
    endpoint = await job.open(Caps.MSG)
    buffer = endpoint.buffer(8)
    await (endpoint.send(buffer, 0) if job.rank() else endpoint.recv(buffer))
    await endpoint.barrier()


def test_a_search_shrinks_its_first_failure_to_a_replay_that_can_be_saved(tmp_path):
    assert Target("sim:strict").search(range(50), greet)
    found = Target("sim:ideal").fault("lost-message").search(range(200), greet)
    assert not found and found.runs == 200 and 0 < found.failures < 100
    found.replay.save(tmp_path / "bug.toml")
    replay = Replay.from_file(tmp_path / "bug.toml")
    assert replay.seed() == found.first_failing_seed
    assert re.search(r"test_results.py:\d+\) is lost", " ".join(replay.causes()))
    again = replay.run(greet)
    assert (again.divergence, again.report.digest) == (None, found.report.digest)


def test_pytest_gets_the_failing_seed_and_a_command_that_replays_it(tmp_path):
    (tmp_path / "pytest.ini").touch()
    tmp_path /= "below"
    tmp_path.mkdir()
    (tmp_path / "test_it.py").write_text(
        "import pytest\nfrom muslin import Check\nfrom test_results import greet\n"
        "@pytest.mark.parametrize('name', [\"it's $(false)\"])\n"
        "def test_greets(name):\n"
        "    Check.on(['strict']).seeds(range(5)).run(greet)\n"
        "    Check.on(['ideal']).fault('lost-message').run(greet)\n"
    )

    def shell(line):
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        environment = {
            "PATH": path,
            "PYTHONPATH": str(Path(__file__).parent),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        done = subprocess.run(
            line, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 1, done.stdout + done.stderr
        return done.stdout

    found = shell("pytest")
    headline = re.search(r"seed \d+ fails on sim:ideal", found)[0]
    assert "<canvas" in Path(re.search(r"/\S+\.html", found)[0]).read_text()
    replayed = shell(re.search(r"MUSLIN_REPLAY=.*", found)[0])
    assert headline in replayed and "This is the saved run" in replayed


def test_a_report_shows_its_timeline_and_keeps_text_as_text(tmp_path):
    async def program(job):
        job.observe("<img src=x>", '"></iframe><script>')
        await greet(job)

    report = Target("sim:ideal").run(program)
    shown = report._repr_html_()
    assert re.findall(r"<(/?\w+)", shown) == ["pre", "/pre", "iframe", "/iframe"]
    assert "&lt;canvas" in shown
    report.save_timeline(tmp_path / "run.json")
    assert "fi_send" in (tmp_path / "run.json").read_text()


def test_a_recorder_gives_a_record_that_the_command_reads(tmp_path):
    recorder, target = Recorder(), Target("sim:ideal")
    assert target.run(lambda job: greet(recorder.wrap(job)))
    for micros in range(1, 101):
        recorder.add("request", 60, micros / 1e6)
    record = recorder.record(target)
    assert record.basis == "simulated" and record.find(8, op="fi_send").count == 1
    assert record.find(64).quantile_ns(0.75) == pytest.approx(75_000, rel=0.01)
    record.save(tmp_path / "a.rec")
    assert "request" in muslin.command("export", tmp_path / "a.rec")


def test_bench_runs_on_a_real_provider_and_its_record_has_plots():
    real = muslin.bench("tagged", on="ofi:shm", sizes=[8, 4096], iters=100)
    assert (real.basis, real.find(4096).count) == ("measured", 100)
    compared = muslin.compare(real, muslin.bench("tagged", on="sim:shm", sizes="8,4K", iters=10))
    assert all("&lt;svg" in it._repr_html_() for it in (real, compared))
    with pytest.raises(RuntimeError, match="--sizes"):
        muslin.bench("tagged", on="sim:shm", size=8)


def test_stored_records_open_and_other_files_do_not():
    paths = list(FIXTURES.glob("*.rec"))
    assert len(paths) >= 2 and all(Record.from_file(path).results for path in paths)
    with pytest.raises(ValueError, match="test_results.py"):
        Record.from_file(__file__)


def test_the_command_starts_itself_again_for_its_ranks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("muslin.py").write_text("raise SystemExit('a stray module')")
    flags = ["--on", "ofi:udp-rxd", "--fixed", "--set", "FI_OFI_RXD_RETRY=1"]
    assert "ok on ofi:udp;ofi_rxd" in muslin.command("repro", "rxd-dropped-source", *flags)


def test_exec_works_from_the_wheel():
    ping = ["fi_pingpong", "-e", "rdm", "-S", "64"]
    printed = muslin.command(
        "exec", "--on", "sim:tcp-rxm-1.17", "--", *ping, ":", *ping, "127.0.0.1"
    )
    assert re.search(r"^64 ", printed, re.MULTILINE)
