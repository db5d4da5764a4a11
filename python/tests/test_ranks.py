"""Python ranks, on models and on a real provider."""

import asyncio
import gc
import inspect
import os
import signal
import sys
from array import array

import pytest

import muslin
from muslin import (
    Access,
    Addr,
    AtomicOp,
    Caps,
    Code,
    Datatype,
    EndpointType,
    Flags,
    Hints,
    Op,
    Target,
    _constants,
    _native,
)

IDEAL = Target("sim:ideal")


def line_of(function, words):
    lines, first = inspect.getsourcelines(function)
    return f"test_ranks.py:{first + next(n for n, line in enumerate(lines) if words in line)}"


async def swap(job):
    endpoint = await job.open(Caps.TAGGED)
    outbox, inbox = endpoint.buffer(1 << 20), endpoint.buffer(1 << 20)
    await endpoint.tsend(outbox, Addr.rank(1 - job.rank()), 7)
    await endpoint.trecv(inbox, 7)
    await endpoint.barrier()


def test_swap_has_the_finding_that_it_has_in_rust_at_a_line_of_python():
    assert Target("sim:udp-rxd-1.17").run(swap)
    report = Target("sim:verbs-rxm-1.17").run(swap)
    assert not report and report.outcome == "hang"
    assert report.findings[0].rule == "rxm-rendezvous-above-128k"
    assert report.findings[0].site.endswith(line_of(swap, "tsend"))
    assert (report.cost.sends, report.cost.operations(), report.cost.bytes) == (2, 2, 2 << 20)


def test_a_hang_on_a_real_provider_has_its_line_too():
    report = Target("ofi:tcp-rxm").hang_after(0.5).run(swap)
    assert report.findings[1].site.endswith(line_of(swap, "tsend")) and report.cost is None


async def ring(job):
    endpoint = await job.open(Caps.TAGGED | Caps.RMA | Caps.ATOMIC)
    after = (job.rank() + 1) % job.size()
    board, scratch = endpoint.register(24, Access.REMOTE), endpoint.buffer(32)
    boards = await job.share(board)
    scratch.write(0, array("Q", [after, 1]))
    add = Op.atomic(AtomicOp.SUM, Datatype.UINT64, scratch[8:16], 0, boards[0].at(8, 8))
    entry, *_ = await muslin.gather(
        endpoint.trecv(scratch[16:24], 7),
        endpoint.tsend(scratch[:8], after, 7),
        endpoint.start(Op.write(scratch[:8], after, boards[after]).flags(Flags.DELIVERY_COMPLETE)),
        endpoint.start(add.fetch(scratch[-8:])),
    )
    await endpoint.barrier()
    assert (entry.len, entry.tag, entry.error) == (8, 7, None) and Flags.RECV in entry.flags
    assert scratch.read_u64(16) == board.read_u64(0) == job.rank()
    if job.rank() == 0:
        job.observe("count", board.read_u64(8))


@pytest.mark.parametrize("target", ["sim:strict", "ofi:tcp-rxm"])
def test_one_program_runs_on_a_model_and_on_a_real_provider(target):
    report = Target(target).ranks(3).run(ring)
    assert report and report.observed("count") == "3", report


@pytest.mark.parametrize("target", ["sim:strict", "ofi:tcp"])
def test_connected_endpoints_are_set_up_a_call_at_a_time(target):
    async def program(job):
        info = job.get_info(Hints(Caps.MSG, endpoint=EndpointType.MSG))
        domain = job.domain(info)
        events = domain.event_queue()
        if job.rank() == 0:
            listener = domain.listen(events)
            job.publish("server", listener.name())
            info = (await events.next()).info
        endpoint = domain.endpoint(info)
        endpoint.bind_eq(events)
        endpoint.bind_cq(domain.cq(), Flags.SEND | Flags.RECV)
        if job.rank() == 0:
            endpoint.accept(b"")
        else:
            endpoint.connect(await job.lookup("server"), b"")
        assert (await events.next()).kind == "connected"
        buffer = endpoint.buffer(8)
        await (endpoint.send(buffer, Addr.UNSPEC) if job.rank() else endpoint.recv(buffer))
        await endpoint.barrier()

    report = Target(target).run(program)
    assert report, report


def test_a_seed_repeats_whatever_the_collector_does():
    async def littering(job):
        endpoint = await job.open(Caps.TAGGED)
        for _ in range(300):
            cycle = [endpoint.buffer(8)]
            cycle.append(cycle)
            await muslin.gather(
                endpoint.trecv(cycle[0], 0), endpoint.tsend(endpoint.buffer(8), 1 - job.rank(), 0)
            )
        job.observe("key", endpoint.buffer(8).remote())
        await endpoint.barrier()

    reports, thresholds = set(), gc.get_threshold()
    for threshold in (1, 100_000):
        gc.set_threshold(threshold)
        reports.add(repr(Target("sim:verbs-rxm").seed(5).run(littering)))
    gc.set_threshold(*thresholds)
    assert len(reports) == 1 and gc.isenabled()


async def fails_a_check(job):
    muslin.ensure(False, "no good")  # here


async def slips(job):
    return {}["key"]  # here


async def awaits_asyncio(job):
    await asyncio.sleep(0)  # here


async def sends_bytes(job):
    job.endpoint(Caps.MSG).send(b"hello", 0)  # here


async def goes_past_the_end(job):
    job.endpoint(Caps.MSG).buffer(8)[4:12]  # here


async def names_no_peer(job):
    endpoint = job.endpoint(Caps.MSG)
    await endpoint.send(endpoint.buffer(8), 9)  # here


async def spins(job):
    cq = job.endpoint(Caps.MSG).rx_cq()
    while True:
        try:  # noqa: SIM105
            cq.poll()  # here
        except Exception:
            pass


@pytest.mark.parametrize(
    ("program", "outcome", "words"),
    [
        (fails_a_check, "wrong", "Rank 0: no good"),
        (slips, "wrong", "KeyError: 'key'"),
        (awaits_asyncio, "wrong", "not asyncio's"),
        (sends_bytes, "wrong", "needs registered memory"),
        (goes_past_the_end, "wrong", "4:12 is no part of a region of 8 bytes"),
        (names_no_peer, "error", "FI_EINVAL"),
        (spins, "hang", "never awaited"),
    ],
)
def test_a_mistake_is_reported_at_its_line(program, outcome, words):
    report = IDEAL.run(program)
    assert report.outcome == outcome and words in report.findings[0].message, report
    assert report.findings[0].site.endswith(line_of(program, "# here"))


def test_an_operation_outlives_its_timeout_and_a_coroutine_does_not():
    async def program(job):
        endpoint, closed = job.endpoint(Caps.MSG), []

        async def endless():
            try:
                await job.sleep(1)
            finally:
                closed.append(job.now())

        receive = endpoint.recv(endpoint.buffer(8))
        with pytest.raises(TimeoutError):
            await job.timeout(1e-3, receive)
        assert await muslin.first(endless(), job.sleep(1e-3)) == (1, None)
        assert closed == [pytest.approx(2e-3, abs=1e-5)]
        receive.cancel()
        for _ in range(2):
            with pytest.raises(muslin.Error) as raised:
                await receive
            assert raised.value.code is Code.ECANCELED

    report = IDEAL.run(program)
    assert report, report


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_bare_except_does_not_keep_a_run_from_ending():
    async def retry(job):
        while True:
            try:  # noqa: SIM105
                await job.timeout(1e-3, job.sleep(1))
            except BaseException:
                pass

    async def fails_beside_it(job):
        waiting = muslin.gather(retry(job))
        await muslin.first(waiting, job.sleep(0.01))
        raise ValueError

    assert IDEAL.hang_after(0.01).run(retry).outcome == "hang"
    assert IDEAL.run(fails_beside_it).outcome == "wrong"


def test_endless_nesting_is_a_recursion_error():
    async def nest(job):
        await job.timeout(1, nest(job))

    assert isinstance(IDEAL.run(nest).exception, RecursionError)


def test_handles_stay_with_their_rank():
    endpoints = []

    async def program(job):
        endpoints.append(job.endpoint(Caps.MSG))
        endpoints[0].buffer(8)

    assert "belongs to another rank" in str(IDEAL.run(program).exception)
    with pytest.raises(RuntimeError, match="only in a rank"):
        endpoints[0].buffer(8)


def test_a_killed_rank_can_do_nothing_in_its_finally_block():
    async def program(job):
        try:
            await job.sleep(1e-3)
        finally:
            job.observe(f"rank {job.rank()}, life {job.restarts()}", "ended")

    report = IDEAL.fault("restart:rank=1,at=5us").run(program)
    assert list(report.observations) == ["rank 0, life 0", "rank 1, life 1", "faults"]


@pytest.mark.parametrize("target", ["sim:ideal", "ofi:tcp-rxm"])
def test_ctrl_c_ends_a_run(target):
    async def program(job):
        if job.rank() == 0:
            os.kill(os.getpid(), signal.SIGINT)
        await job.sleep(1000)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        Target(target).run(program)
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: Target("strict"), ValueError, "did you mean `sim:strict`"),
        (lambda: IDEAL.fault("lost-mesage"), ValueError, "lost-message"),
        (lambda: IDEAL.fault("death:rank=5").run(swap), ValueError, "has only 2"),
        (lambda: Target("ofi:shm").search(range(5), swap), ValueError, "needs a sim: target"),
        (lambda: IDEAL.search(100, swap), ValueError, "such as range"),
        (lambda: IDEAL.run(lambda job: None), TypeError, "`async`"),
        (lambda: IDEAL.run(lambda: None), TypeError, "argument"),
        (lambda: IDEAL.run(lambda job: sys.exit(3)), SystemExit, "3"),
        (lambda: muslin.Check.on("ofi:tcp-rxm").run(swap), ValueError, "needs a sim: target"),
        (lambda: Target.from_toml("extends = 5"), ValueError, "the model"),
    ],
)
def test_bad_usage_is_an_exception_and_no_report(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()


@pytest.mark.parametrize(
    "kind",
    [
        "Access",
        "AtomicOp",
        "Caps",
        "Code",
        "Datatype",
        "EndpointType",
        "Flags",
        "Order",
        "Progress",
    ],
)
def test_constants_have_the_engines_values(kind):
    for member in getattr(_constants, kind):
        assert member == _native.constant(kind, member.name)
