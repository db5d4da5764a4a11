#!/usr/bin/env python3
"""Messages a second of a Python ping-pong: on Muslin, and on SimPy as a peer.

It needs a release build of the wheel, and `pip install simpy`.
"""

import statistics
import time
from collections.abc import Callable, Generator

import simpy

from muslin import Caps, Job, Target

ROUNDS = 100_000
REPEATS = 5


async def ping_pong(job: Job) -> None:
    endpoint = await job.open(Caps.TAGGED)
    buffer, peer = endpoint.buffer(64), 1 - job.rank()
    if peer:
        for _ in range(ROUNDS):
            await endpoint.tsend(buffer, peer, 7)
            await endpoint.trecv(buffer, 7)
    else:
        for _ in range(ROUNDS):
            await endpoint.trecv(buffer, 7)
            await endpoint.tsend(buffer, peer, 7)
    await endpoint.barrier()


def on_muslin(model: str) -> Callable[[], None]:
    def run() -> None:
        report = Target(f"sim:{model}").run(ping_pong)
        assert report and report.cost and report.cost.sends == 2 * ROUNDS

    return run


def on_simpy() -> None:
    """A message is a delay and a mailbox, with no completion, buffer or timeline."""
    world = simpy.Environment()
    mailboxes = [simpy.Store(world), simpy.Store(world)]

    def rank(me: int) -> Generator[simpy.Event, None, None]:
        for count in range(2 * ROUNDS):
            if count % 2 == me:
                yield world.timeout(1)
                yield mailboxes[1 - me].put(bytes(64))
            else:
                yield mailboxes[me].get()

    for me in (0, 1):
        world.process(rank(me))
    world.run()
    assert world.now == 2 * ROUNDS


def main() -> None:
    runs = {"SimPy": on_simpy} | {
        f"sim:{name}": on_muslin(name) for name in ("ideal", "tcp-rxm", "strict")
    }
    rates: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(REPEATS):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            rates[name].append(2 * ROUNDS / (time.perf_counter() - start))
    for name, measured in rates.items():
        rate = statistics.median(measured)
        ratio = rate / statistics.median(rates["SimPy"])
        print(f"{name:12} {rate:9,.0f} messages/s  {ratio:.2f} times SimPy's")


if __name__ == "__main__":
    main()
