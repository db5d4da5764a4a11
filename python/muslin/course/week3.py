"""Week 3: flow control."""

from .. import Caps, Completion, Endpoint, Job, Op, Pending, Target, gather
from ._grading import Answer, Budget, Exercise, chance, expect

DATA, CREDIT = 1, 2
SIZE = 1024
SLOTS = 8
_MESSAGES = 64
_PAYLOAD = range(_MESSAGES * SIZE, (_MESSAGES + 1) * SIZE)

_SCARCE = """
format = 2
name = "scarce-{base}"
extends = "{base}"

[[rule]]
name = "no-room-for-unexpected-data"
summary = "Rank 1 has no room for a message that comes before its receive, and aborts."
blame = "program"
at = "arrival"
when = {{ op = "send", is = "unexpected", rank = 0 }}
then = {{ die = "abort" }}

[[rule]]
name = "little-memory"
summary = "Rank {poor} can register only 9 KiB, and only 16 times."
blame = "program"
when = {{ op = "register", rank = {poor}, registered = ">9K" }}
then = {{ refuse = "FI_ENOMEM" }}
also = [{{ when = {{ op = "register", rank = {poor}, nth = ">16" }}, then.refuse = "FI_ENOMEM" }}]
"""
_MEMORY = "There is memory for only SLOTS messages. Register it once, and use each slot again."


def scarce(base: str = "ideal", poor: int = 0) -> Target:
    """A model on which rank 1 keeps no unexpected message, and rank `poor` has little memory."""
    return Target.from_toml(_SCARCE.format(base=base, poor=poor))


def _messages(job: Job) -> list[bytes]:
    random = chance(job)
    return [random.randbytes(SIZE) for _ in range(_MESSAGES)]


async def _grant(endpoint: Endpoint, credits: int) -> None:
    await endpoint.submit(Op.inject(bytes([credits]), 0).tag(CREDIT))


async def _receive(job: Job, endpoint: Endpoint, window: int, batch: int) -> None:
    """Keeps `window` receives posted, and grants credits `batch` at a time, or none."""
    inbox, messages = endpoint.buffer(_MESSAGES * SIZE), _messages(job)
    receives: list[Pending[Completion]] = []

    async def post(count: int) -> None:
        for number in range(len(receives), min(len(receives) + count, _MESSAGES)):
            receives.append(endpoint.trecv(inbox[number * SIZE : (number + 1) * SIZE], DATA))
        if batch:
            await _grant(endpoint, count)

    await post(window)
    if not batch:
        await endpoint.barrier()
    for number, message in enumerate(messages):
        await receives[number]
        expect(inbox.read(number * SIZE, SIZE), message, f"message {number}")
        if batch and (number + 1) % batch == 0 and len(receives) < _MESSAGES:
            await post(batch)


async def _stream(job: Job, stream: Answer) -> None:
    endpoint = await job.open(Caps.TAGGED)
    if job.rank() == 0:
        await endpoint.barrier()
        await stream(job, endpoint, _messages(job))
    else:
        await _receive(job, endpoint, window=_MESSAGES, batch=0)
    await endpoint.barrier()


async def _produce(job: Job, produce: Answer) -> None:
    endpoint = await job.open(Caps.TAGGED)
    if job.rank() == 0:
        await produce(job, endpoint, _messages(job))
    else:
        await job.sleep(5e-6)
        await _receive(
            job, endpoint, window=SLOTS, batch=chance(job).choice([2, 4]) if job.seed() else 4
        )
    await endpoint.barrier()


async def _consume(job: Job, consume: Answer) -> None:
    endpoint = await job.open(Caps.TAGGED)
    if job.rank() == 1:
        expect(await consume(job, endpoint, _MESSAGES), _messages(job), "what `consume` returned")
        await endpoint.barrier()
        return
    outbox, inbox = endpoint.buffer(_MESSAGES * SIZE), endpoint.buffer(1)
    outbox.write(0, b"".join(_messages(job)))
    sends, credits = [], 0
    for start in range(0, len(outbox), SIZE):
        while credits == 0:
            await endpoint.trecv(inbox, CREDIT)
            credits = inbox.read()[0]
        credits -= 1
        sends.append(endpoint.tsend(outbox[start : start + SIZE], 1, DATA))
    await gather(*sends)
    await endpoint.barrier()


def _targets(poor: int) -> list[Target]:
    # A receive that got FI_EAGAIN is not posted yet, which would make a sound credit a false one.
    return [scarce("ideal", poor), scarce("strict", poor).without("eagain-at-any-time")]


_SLOT = (
    "A slot belongs to the provider until its send completes. Await that send before you fill the "
    "slot again."
)

EXERCISES = [
    Exercise(
        "stream",
        _stream,
        lambda: _targets(poor=0),
        Budget(
            time_us=24,
            operations=2 * _MESSAGES,
            bytes=_PAYLOAD,
            advice="Keep SLOTS sends in flight, and await the oldest only when you need its slot.",
        ),
        {"little-memory": _MEMORY, "buffer-reused": _SLOT, "wrong": _SLOT},
    ),
    Exercise(
        "produce",
        _produce,
        lambda: _targets(poor=0),
        Budget(
            time_us=60,
            operations=2 * _MESSAGES + 40,
            bytes=_PAYLOAD,
            advice="Spend all your credits at once: do not wait for each send to complete.",
        ),
        {
            "little-memory": _MEMORY,
            "no-room-for-unexpected-data": "Each message spends one credit. With none left, "
            "receive a CREDIT message first.",
            "buffer-reused": _SLOT,
            "wrong": _SLOT,
            "hang": "One CREDIT message may grant several credits: its byte says how many.",
        },
    ),
    Exercise(
        "consume",
        _consume,
        lambda: _targets(poor=1),
        Budget(
            time_us=60,
            operations=2 * _MESSAGES + 70,
            bytes=_PAYLOAD,
            advice="Keep SLOTS receives posted, and grant credits a few at a time, before the "
            "sender runs out.",
        ),
        {
            "little-memory": _MEMORY,
            "no-room-for-unexpected-data": "A credit promises a posted receive. Post first, and "
            "grant no more than you have posted.",
            "wrong": "Copy a message out after its receive completes, and before you post its "
            "slot again.",
            "hang": "The sender waits for credits. Grant one for every receive that you post, the "
            "last ones too.",
        },
    ),
]
