"""The reference answers to the course's exercises. They are not in the wheel."""

from collections import deque
from contextlib import suppress

import muslin
from muslin import AtomicOp, Completion, Datatype, Endpoint, Job, Op, Pending, Region, RemoteSpan
from muslin.course.week1 import LONGEST, REPLY, REQUEST
from muslin.course.week3 import CREDIT, DATA, SIZE, SLOTS
from muslin.course.week4 import ANY_TAG, RESULT, TASK


async def echo(job: Job, endpoint: Endpoint, rounds: int) -> None:
    buffer = endpoint.buffer(LONGEST)
    for _ in range(rounds):
        entry = await endpoint.trecv(buffer, REQUEST)
        await endpoint.tsend(buffer[: entry.len], 0, REPLY)


async def swap(job: Job, endpoint: Endpoint, data: bytes) -> bytes:
    outbox, inbox = endpoint.buffer(len(data)), endpoint.buffer(len(data))
    outbox.write(0, data)
    receive = endpoint.trecv(inbox, 0)
    await endpoint.tsend(outbox, 1 - job.rank(), 0)
    await receive
    return inbox.read()


async def broadcast(job: Job, endpoint: Endpoint, buffer: Region) -> None:
    have = 1
    while have < job.size():
        if job.rank() < have and job.rank() + have < job.size():
            await endpoint.tsend(buffer, job.rank() + have, 0)
        elif have <= job.rank() < 2 * have:
            await endpoint.trecv(buffer, 0)
        have *= 2


async def hand_over(job: Job, endpoint: Endpoint, window: Region, remote: RemoteSpan) -> None:
    if job.rank() == 0:
        await endpoint.start(Op.write(window, 1, remote).data(1))
    else:
        await endpoint.rx_cq().next()


async def look_up(job: Job, endpoint: Endpoint, table: RemoteSpan, indices: list[int]) -> list[int]:
    inbox = endpoint.buffer(8 * len(indices))
    reads = [
        endpoint.read(inbox[8 * slot : 8 * slot + 8], 0, table.at(8 * index, 8))
        for slot, index in enumerate(indices)
    ]
    await muslin.gather(*reads)
    return [inbox.read_u64(8 * slot) for slot in range(len(indices))]


async def take_tickets(job: Job, endpoint: Endpoint, counter: RemoteSpan, count: int) -> list[int]:
    operand, old = endpoint.buffer(8), endpoint.buffer(8)
    operand.write_u64(0, count)
    await endpoint.start(Op.atomic(AtomicOp.SUM, Datatype.UINT64, operand, 0, counter).fetch(old))
    return list(range(old.read_u64(0), old.read_u64(0) + count))


async def stream(job: Job, endpoint: Endpoint, messages: list[bytes]) -> None:
    slots = endpoint.buffer(SLOTS * SIZE)
    sends: deque[Pending[Completion]] = deque()
    for number, message in enumerate(messages):
        if len(sends) == SLOTS:
            await sends.popleft()
        start = number % SLOTS * SIZE
        slots.write(start, message)
        sends.append(endpoint.tsend(slots[start : start + SIZE], 1, DATA))
    await muslin.gather(*sends)


async def produce(job: Job, endpoint: Endpoint, messages: list[bytes]) -> None:
    slots, inbox, credits = endpoint.buffer(SLOTS * SIZE), endpoint.buffer(1), 0
    sends: deque[Pending[Completion]] = deque()
    for number, message in enumerate(messages):
        if credits == 0:
            await endpoint.trecv(inbox, CREDIT)
            credits = inbox.read()[0]
        if len(sends) == SLOTS:
            await sends.popleft()
        start = number % SLOTS * SIZE
        slots.write(start, message)
        sends.append(endpoint.tsend(slots[start : start + SIZE], 1, DATA))
        credits -= 1
    await muslin.gather(*sends)


async def consume(job: Job, endpoint: Endpoint, count: int) -> list[bytes]:
    slots, messages, posted, owed = endpoint.buffer(SLOTS * SIZE), [], 0, 0
    receives: deque[Pending[Completion]] = deque()
    for number in range(count):
        while posted < min(count, number + SLOTS):
            start = posted % SLOTS * SIZE
            receives.append(endpoint.trecv(slots[start : start + SIZE], DATA))
            posted, owed = posted + 1, owed + 1
        if owed >= SLOTS // 2 or (owed and posted == count):
            await endpoint.submit(Op.inject(bytes([owed]), 0).tag(CREDIT))
            owed = 0
        await receives.popleft()
        messages.append(slots.read(number % SLOTS * SIZE, SIZE))
    return messages


async def ask(job: Job, endpoint: Endpoint, questions: list[int]) -> list[int]:
    inbox, answers = endpoint.buffer(8), []
    for number, question in enumerate(questions):
        answer = endpoint.trecv(inbox, number)
        while True:
            await endpoint.submit(Op.inject(question.to_bytes(8, "little"), 0).tag(number))
            with suppress(TimeoutError):
                await job.timeout(100e-6, answer)
                break
        answers.append(inbox.read_u64(0))
    return answers


async def bank(job: Job, endpoint: Endpoint) -> None:
    inbox, balance = endpoint.buffer(8), 0
    replies: dict[int, int] = {}
    while True:
        number = (await endpoint.start(Op.recv(inbox).tag(0).ignore(ANY_TAG))).tag
        if number not in replies:
            balance += inbox.read_u64(0)
            replies[number] = balance
        await endpoint.submit(Op.inject(replies[number].to_bytes(8, "little"), 1).tag(number))


async def farm(job: Job, endpoint: Endpoint, tasks: list[int]) -> list[int]:
    inbox, attempt = endpoint.buffer(16), 0
    results: dict[int, int] = {}
    result = endpoint.trecv(inbox, RESULT)
    while missing := [task for task in tasks if task not in results]:
        attempt += 1
        for task in missing:
            # Each attempt gives a task to the next worker, so it meets a live one in the end.
            worker = 1 + (tasks.index(task) + attempt) % (job.size() - 1)
            with suppress(muslin.Error):
                await endpoint.submit(Op.inject(task.to_bytes(8, "little"), worker).tag(TASK))
        with suppress(TimeoutError):
            while len(results) < len(tasks):
                await job.timeout(150e-6, result)
                results[inbox.read_u64(0)] = inbox.read_u64(8)
                result = endpoint.trecv(inbox, RESULT)
    return [results[task] for task in tasks]
