"""Week 4: recovery from faults."""

from contextlib import suppress
from itertools import accumulate

from .. import Caps, Job, Op, Target, Wrong
from ._grading import Answer, Budget, Exercise, chance, expect

TASK, RESULT = 1, 2
ANY_TAG = 2**32 - 1
"""The mask with which a receive takes any of this week's tags."""
_QUESTIONS = 10
_TASKS = 12
_WORK = 100e-6
_PATIENCE = 100e-6
_MOST_TRIES = 12


def _lossy() -> list[Target]:
    random = ["lost-message:chance=1/8,limit=6", "late-message:chance=1/8,limit=6,for=700us"]
    ideal, strict = (
        Target(f"sim:{name}").fault(random[0]).fault(random[1]) for name in ("ideal", "strict")
    )
    return [Target("sim:ideal").fault("lost-message:nth=3"), ideal, strict]


def _secret(job: Job, number: int) -> int:
    return chance(job, number).getrandbits(60)


def _word(number: int) -> bytes:
    return number.to_bytes(8, "little")


async def _ask(job: Job, ask: Answer) -> None:
    endpoint = await job.open(Caps.TAGGED)

    async def server() -> None:
        inbox = endpoint.buffer(8)
        while True:
            entry = await endpoint.start(Op.recv(inbox).tag(0).ignore(ANY_TAG))
            await endpoint.submit(
                Op.inject(_word(_secret(job, inbox.read_u64(0))), 1).tag(entry.tag)
            )

    if job.rank() == 0:
        return await job.serve(server())
    questions = chance(job).sample(range(10**6), _QUESTIONS)
    wanted = [_secret(job, question) for question in questions]
    expect(await ask(job, endpoint, questions), wanted, "what `ask` returned")


async def _bank(job: Job, bank: Answer) -> None:
    endpoint = await job.open(Caps.TAGGED)
    if job.rank() == 0:
        return await job.serve(bank(job, endpoint))
    amounts = chance(job).choices([5, 10, 20, 50], k=_QUESTIONS)
    for number, (amount, balance) in enumerate(zip(amounts, accumulate(amounts), strict=True)):
        inbox = endpoint.buffer(8)
        reply = endpoint.trecv(inbox, number)
        for tries in range(_MOST_TRIES):
            await endpoint.submit(Op.inject(_word(amount), 0).tag(number))
            with suppress(TimeoutError):
                await job.timeout(_PATIENCE * 2**tries, reply)
                break
        else:
            raise Wrong(f"deposit {number} got no reply in {_MOST_TRIES} tries.")
        expect(inbox.read_u64(0), balance, f"the balance after deposit {number}")


async def _farm(job: Job, farm: Answer) -> None:
    endpoint = await job.open(Caps.TAGGED)

    async def worker() -> None:
        inbox = endpoint.buffer(8)
        while True:
            await endpoint.trecv(inbox, TASK)
            task = inbox.read_u64(0)
            await job.sleep(_WORK)
            await endpoint.submit(Op.inject(_word(task) + _word(_secret(job, task)), 0).tag(RESULT))

    if job.rank() != 0:
        return await job.serve(worker())
    tasks = chance(job).sample(range(10**6), _TASKS)
    expect(
        await farm(job, endpoint, tasks),
        [_secret(job, task) for task in tasks],
        "what `farm` returned",
    )


def _mortal() -> list[Target]:
    ideal, strict = (Target(f"sim:{name}").ranks(5) for name in ("ideal", "strict"))
    random = [
        it.fault("death:rank=>0,chance=1/6,limit=2").fault(
            "pause:rank=>0,chance=1/10,limit=1,for=2ms"
        )
        for it in (ideal, strict)
    ]
    return [ideal.fault("death:rank=2,at=150us"), *random]


EXERCISES = [
    Exercise(
        "ask",
        _ask,
        _lossy,
        Budget(
            time_us=600,
            operations=56,
            bytes=range(160, 400),
            advice="Ask again only after a timeout, and make that a few round trips long: about "
            "100 µs.",
        ),
        {
            "livelock": "A receive that has timed out stays posted, and takes the reply. Await "
            "that same one again, each time for a few round trips: about 100 µs.",
            "hang": "A lost question or answer never comes. Wait with `job.timeout`, and then ask "
            "again.",
            "wrong": "An answer may come late, after you have asked again and moved on. Give each "
            "question a tag of its own, so that a stale answer matches no receive.",
        },
    ),
    Exercise(
        "bank",
        _bank,
        _lossy,
        Budget(
            time_us=400,
            operations=56,
            bytes=range(160, 400),
            advice="Reply at once, and once to each request.",
        ),
        {
            "got no reply": "Answer a repeat too: it may be your reply that was lost. Inject "
            "each reply, since a send that nobody receives may never complete.",
            "wrong": "The client repeats a deposit until it hears from you. Count each number "
            "once, and answer a repeat too: it may be your reply that was lost.",
        },
    ),
    Exercise(
        "farm",
        _farm,
        _mortal,
        Budget(
            time_us=1000,
            operations=80,
            bytes=range(24 * _TASKS, 48 * _TASKS),
            advice="Keep every live worker busy, and hand a task out again only when it is "
            "overdue.",
        ),
        {
            "hang": "A dead worker says nothing. When results stop coming, give the open tasks to "
            "other workers.",
            "error": "A send to a dead worker may raise `muslin.Error`. Catch it, and try another "
            "worker.",
            "wrong": "A slow worker's result may come after another's for the same task. Go by "
            "the task in each result.",
        },
    ),
]
