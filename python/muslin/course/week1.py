"""Week 1: messages."""

from .. import Caps, Job, Target
from ._grading import Answer, Budget, Exercise, chance, expect

REQUEST, REPLY = 1, 2
LONGEST = 256
_ROUNDS = 8
_LARGE = 256 * 1024
_REUSED = (
    "A buffer belongs to the provider until its operation completes. Await that before you use it "
    "again."
)


def _targets(ranks: int) -> list[Target]:
    return [Target(f"sim:{name}").ranks(ranks) for name in ("ideal", "strict", "verbs-rxm-1.17")]


async def _echo(job: Job, echo: Answer) -> None:
    endpoint = await job.open(Caps.TAGGED)
    if job.rank() == 1:
        await echo(job, endpoint, _ROUNDS)
    else:
        random = chance(job)
        outbox, inbox = endpoint.buffer(LONGEST), endpoint.buffer(LONGEST)
        for number in range(_ROUNDS):
            message = random.randbytes(LONGEST - 30 * number)
            outbox.write(0, message)
            reply = endpoint.trecv(inbox, REPLY)
            await endpoint.tsend(outbox[: len(message)], 1, REQUEST)
            expect(inbox.read(0, (await reply).len), message, f"reply {number}")
    await endpoint.barrier()


async def _swap(job: Job, swap: Answer) -> None:
    endpoint = await job.open(Caps.TAGGED)
    own, peers = (chance(job, rank).randbytes(_LARGE) for rank in (job.rank(), 1 - job.rank()))
    expect(await swap(job, endpoint, own), peers, "what `swap` returned")
    await endpoint.barrier()


async def _broadcast(job: Job, broadcast: Answer) -> None:
    endpoint = await job.open(Caps.TAGGED)
    data, buffer = chance(job).randbytes(_LARGE), endpoint.buffer(_LARGE)
    if job.rank() == 0:
        buffer.write(0, data)
    await broadcast(job, endpoint, buffer)
    expect(buffer.read(), data, "the buffer")
    await endpoint.barrier()


EXERCISES = [
    Exercise(
        "echo",
        _echo,
        lambda: _targets(2),
        Budget(
            time_us=40,
            operations=40,
            bytes=range(2416, 2416),
            advice="A round needs one receive and one send, and no pause.",
        ),
        {
            "buffer-reused": _REUSED,
            "wrong": "Send back only the bytes that came: the receive's completion has their "
            "`len`.",
            "hang": "Each round is a receive with the tag REQUEST, and then a send to rank 0 with "
            "REPLY.",
        },
    ),
    Exercise(
        "swap",
        _swap,
        lambda: _targets(2),
        Budget(
            time_us=35,
            operations=8,
            bytes=range(2 * _LARGE, 2 * _LARGE + 64),
            advice="A link carries data both ways at once, so the ranks need not take turns.",
        ),
        {
            "buffer-reused": _REUSED,
            "hang": "A send may wait until its receive is posted. If both ranks await their sends "
            "first, neither gets that far. Post the receive before you await the send.",
            "wrong": "Await the receive before you read its buffer, and do not send from that "
            "buffer.",
        },
    ),
    Exercise(
        "broadcast",
        _broadcast,
        lambda: _targets(16),
        Budget(
            time_us=130,
            operations=600,
            bytes=range(15 * _LARGE, 16 * _LARGE),
            advice="One link is the bottleneck, or the data takes too many hops. If every rank "
            "that has the data passes it on, 16 ranks need only 4 rounds.",
        ),
        {
            "buffer-reused": "A rank may pass the data on only once its own receive has completed.",
            "wrong": "A rank may pass the data on, or return, only once its own receive has "
            "completed.",
            "hang": "Every rank but 0 must get exactly one copy. Check who sends to whom in the "
            "timeline.",
        },
    ),
]
