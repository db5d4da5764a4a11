"""Week 2: one-sided transfers."""

import struct

from .. import Access, Caps, Job, Target, ensure
from ._grading import Answer, Budget, Exercise, chance, expect

_BLOCK = 4096
_ENTRIES = 1 << 16
_WANTED = 32
_TICKETS = 10


def _targets(ranks: int) -> list[Target]:
    return [Target(f"sim:{name}").ranks(ranks) for name in ("ideal", "strict", "tcp-rxm-2.6")]


async def _hand_over(job: Job, hand_over: Answer) -> None:
    endpoint = await job.open(Caps.TAGGED | Caps.RMA)
    data, window = (
        chance(job).randbytes(_BLOCK),
        endpoint.register(_BLOCK, Access.LOCAL | Access.REMOTE_WRITE),
    )
    remote = (await job.share(window))[1]
    if job.rank() == 0:
        window.write(0, data)
    await hand_over(job, endpoint, window, remote)
    expect(window.read(), data, "the window, when `hand_over` returns,")
    await endpoint.barrier()


async def _look_up(job: Job, look_up: Answer) -> None:
    endpoint = await job.open(Caps.RMA)
    contents, table = (
        chance(job).randbytes(8 * _ENTRIES),
        endpoint.register(8 * _ENTRIES, Access.REMOTE_READ),
    )
    if job.rank() == 0:
        table.write(0, contents)
    remote = (await job.share(table))[0]
    if job.rank() == 1:
        indices = chance(job, "indices").sample(range(_ENTRIES), _WANTED)
        wanted = [struct.unpack_from("Q", contents, 8 * index)[0] for index in indices]
        expect(await look_up(job, endpoint, remote, indices), wanted, "what `look_up` returned")
    await endpoint.barrier()


async def _take_tickets(job: Job, take_tickets: Answer) -> None:
    endpoint = await job.open(Caps.RMA | Caps.ATOMIC)
    counter, start = endpoint.register(8, Access.REMOTE), chance(job).randrange(1000)
    counter.write_u64(0, start)
    remote = (await job.share(counter))[0]
    tickets = [] if job.rank() == 0 else await take_tickets(job, endpoint, remote, _TICKETS)
    ensure(isinstance(tickets, list | range), "`take_tickets` should return a list of numbers.")
    await endpoint.barrier()
    taken = sorted(
        int(it)
        for part in await job.exchange(" ".join(map(str, tickets)).encode())
        for it in part.split()
    )
    ensure(len(set(taken)) == len(taken), "two ranks have the same ticket.")
    end = start + _TICKETS * (job.size() - 1)
    expect(taken, list(range(start, end)), "the sorted list of all tickets")
    if job.rank() == 0:
        expect(counter.read_u64(0), end, "the counter")


EXERCISES = [
    Exercise(
        "hand_over",
        _hand_over,
        lambda: _targets(2),
        Budget(
            time_us=4,
            operations=1,
            bytes=range(_BLOCK, _BLOCK),
            advice="The write can carry its own notice, as remote CQ data.",
        ),
        {
            "wrong": "A write's completion says only that its buffer is free. A later message may "
            "overtake it, and its last byte may land first. Remote CQ data comes only once all of "
            "it is there.",
            "hang": "A plain write gives its target no completion. Add `.data(...)`, and await "
            "`rx_cq().next()`.",
        },
    ),
    Exercise(
        "look_up",
        _look_up,
        lambda: _targets(2),
        Budget(
            time_us=12,
            operations=_WANTED,
            bytes=range(8 * _WANTED, 64 * _WANTED),
            advice="Read only the entries that you need, and post every read before you await the "
            "first.",
        ),
        {
            "wrong": "Each read in flight needs 8 bytes of its own, which hold the entry only "
            "once it completes. Entry i starts at byte 8 * i.",
        },
    ),
    Exercise(
        "take_tickets",
        _take_tickets,
        lambda: _targets(5),
        Budget(
            time_us=5,
            operations=4,
            bytes=range(32, 64),
            advice="One fetch-and-add can take any number of tickets, and never has to try again.",
        ),
        {
            "wrong": "Between your read and your write, another rank can read the same number. An "
            "atomic adds and fetches in one indivisible step.",
        },
    ),
]
