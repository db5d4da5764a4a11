"""Each grader passes the reference answer, and explains what is wrong with a changed one."""

import inspect

import pytest
import solutions

from muslin.course import EXERCISES, grade

SUBMIT_QUESTION = 'await endpoint.submit(Op.inject(question.to_bytes(8, "little"), 0).tag(number))'
SEND_SLOT = "sends.append(endpoint.tsend(slots[start : start + SIZE], 1, DATA))"
FETCH_ADD = (
    "await endpoint.start(Op.atomic(AtomicOp.SUM, Datatype.UINT64, operand, 0, counter).fetch(old))"
)
NOTIFY = {
    "await endpoint.start(Op.write(window, 1, remote).data(1))": "await "
    "endpoint.start(Op.write(window, 1, remote)FLAGS)"
    "; await endpoint.tsend(endpoint.buffer(1), 1, 0)",
    "await endpoint.rx_cq().next()": "await endpoint.trecv(endpoint.buffer(1), 0)",
}

# The exercise, what is replaced in its reference answer, and what the student must be told.
MISTAKES = [
    ("echo", {"buffer[: entry.len]": "buffer"}, "only the bytes that came"),
    ("echo", {"0, REPLY": "0, REQUEST"}, "with REPLY"),
    (
        "swap",
        {
            "receive = endpoint.trecv(inbox, 0)": "",
            "await receive": "await endpoint.trecv(inbox, 0)",
        },
        "Post the receive before",
    ),
    ("swap", {"await receive": "", "await endpoint.tsend": "endpoint.tsend"}, "Await the receive"),
    (
        "broadcast",
        {"await endpoint.trecv(buffer, 0)": "endpoint.trecv(buffer, 0); await job.sleep(1e-6)"},
        "only once its own receive",
    ),
    ("hand_over", {**NOTIFY, "FLAGS": ""}, "may overtake it"),
    ("hand_over", {".data(1)": ""}, "no completion"),
    (
        "hand_over",
        {
            ".data(1)": "",
            "await endpoint.rx_cq().next()": "while not window.read_u64(4088): "
            "endpoint.rx_cq().poll(); await job.idle()",
        },
        "last byte may land first",
    ),
    ("look_up", {"inbox[8 * slot : 8 * slot + 8]": "inbox[:8]"}, "8 bytes of its own"),
    (
        "take_tickets",
        {
            FETCH_ADD: "await endpoint.read(old, 0, counter); operand.write_u64(0, "
            "old.read_u64(0) + count); await endpoint.write(operand, 0, counter)"
        },
        "indivisible",
    ),
    ("stream", {"await sends.popleft()": "pass"}, "Await that send"),
    ("stream", {"SLOTS": "64"}, "memory for only SLOTS"),
    (
        "stream",
        {
            "slots.write(start,": "slots = endpoint.buffer(SIZE); start = 0; slots.write(0,",
            "endpoint.buffer(SLOTS * SIZE)": "None",
            "len(sends) == SLOTS": "False",
            "sends.append": "",
        },
        "memory for only SLOTS",
    ),
    (
        "echo",
        {"await endpoint.tsend": "await endpoint.barrier(); await endpoint.tsend"},
        "may not call `barrier`",
    ),
    (
        "ask",
        {
            "answer = endpoint.trecv(inbox, number)": "",
            "100e-6, answer": "100e-6, endpoint.trecv(inbox, number)",
        },
        "stays posted",
    ),
    (
        "bank",
        {
            "number not in": "inbox.read_u64(0) not in",
            "replies[number] =": "replies[inbox.read_u64(0)] =",
            "replies[number]": "balance",
        },
        "Count each number once",
    ),
    ("produce", {"credits == 0": "False"}, "spends one credit"),
    ("produce", {"inbox.read()[0]": "1"}, "several credits"),
    ("consume", {"bytes([owed])": "bytes([owed + 4])"}, "promises a posted receive"),
    (
        "consume",
        {"owed >= SLOTS // 2 or (owed and posted == count)": "number == 0"},
        "waits for credits",
    ),
    ("ask", {"job.timeout(100e-6, answer)": "answer"}, "never comes"),
    ("ask", {"inbox, number": "inbox, 0", "tag(number)": "tag(0)"}, "a tag of its own"),
    ("bank", {"number not in replies": "True"}, "Count each number once"),
    (
        "bank",
        {"        await endpoint.submit": "            await endpoint.submit"},
        "got no reply",
    ),
    ("farm", {"job.timeout(150e-6, result)": "result"}, "dead worker says nothing"),
    (
        "farm",
        {
            "suppress(muslin.Error)": "suppress()",
            'submit(Op.inject(task.to_bytes(8, "little"),': "start(Op.send(word(endpoint, task),",
        },
        "Catch it",
    ),
]

SLOW = [
    ("echo", {"await endpoint.tsend": "await job.sleep(5e-6); await endpoint.tsend"}),
    ("swap", {"await endpoint.tsend": "job.rank() and await receive; await endpoint.tsend"}),
    (
        "broadcast",
        {
            "have *= 2": "have += 1",
            "job.rank() < have and job.rank() + have < job.size()": "job.rank() == 0",
            "have <= job.rank() < 2 * have": "job.rank() == have",
        },
    ),
    ("hand_over", {**NOTIFY, "FLAGS": ".flags(muslin.Flags.DELIVERY_COMPLETE)"}),
    ("look_up", {"endpoint.read(": "await endpoint.read(", "await muslin.gather(*reads)": ""}),
    (
        "take_tickets",
        {
            "(0, count)": "(0, 1)",
            FETCH_ADD: f"return [({FETCH_ADD}) and old.read_u64(0) for _ in range(count)]",
        },
    ),
    ("stream", {SEND_SLOT: SEND_SLOT + "; await sends[-1]"}),
    ("stream", {"await sends.popleft()": "await muslin.gather(*sends); sends.clear()"}),
    ("produce", {SEND_SLOT: SEND_SLOT + "; await sends[-1]"}),
    ("consume", {"SLOTS // 2": "1", "SLOTS": "1"}),
    ("ask", {"100e-6": "0.1"}),
    ("ask", {SUBMIT_QUESTION: f"{SUBMIT_QUESTION}; {SUBMIT_QUESTION}"}),
    ("bank", {"await endpoint.submit": "await job.sleep(50e-6); await endpoint.submit"}),
    ("farm", {"for task in missing:": "for task in missing[:1]:"}),
]


def word(endpoint, number):
    buffer = endpoint.buffer(8)
    buffer.write_u64(0, number)
    return buffer


def changed(name, replacements):
    source = inspect.getsource(getattr(solutions, name))
    for old, new in replacements.items():
        assert old in source
        source = source.replace(old, new)
    names = {**vars(solutions), "word": word}
    exec(source, names)
    return names[name]


@pytest.mark.parametrize("name", EXERCISES)
def test_the_reference_answer_passes(name):
    verdict = grade(getattr(solutions, name))
    assert verdict, verdict


@pytest.mark.parametrize(
    ("name", "replacements", "lesson"), MISTAKES, ids=[it[0] for it in MISTAKES]
)
def test_a_mistake_is_explained(name, replacements, lesson):
    verdict = grade(changed(name, replacements))
    assert not verdict and lesson in repr(verdict), verdict


@pytest.mark.parametrize(("name", "replacements"), SLOW, ids=[it[0] for it in SLOW])
def test_a_slow_answer_is_told_how_to_be_fast(name, replacements):
    verdict = grade(changed(name, replacements))
    assert not verdict and "It is correct, but" in verdict.message, verdict
    assert EXERCISES[name].budget.advice in verdict.message


def test_every_exercise_has_both():
    assert {it[0] for it in MISTAKES} == {it[0] for it in SLOW} == set(EXERCISES)


@pytest.mark.parametrize("name", EXERCISES)
def test_an_empty_answer_fails(name):
    async def empty(*arguments):
        pass

    async def template(*arguments):
        raise NotImplementedError

    for answer, lesson in [
        (empty, "returned at once"),
        (template, "Replace"),
        (print, "async def"),
    ]:
        verdict = grade(answer, name)
        assert not verdict and lesson in verdict.message, verdict


def test_data_that_bypasses_the_fabric_does_not_count():
    shared = {}

    async def swap(job, endpoint, data):
        shared[job.rank()] = data
        await job.sleep(0.01)
        return shared[1 - job.rank()]

    assert "moved 0 bytes" in grade(swap).message


def test_a_slip_of_python_gets_its_line_and_no_lesson():
    async def swap(job, endpoint, data):
        return endpoint.bufer(8)

    verdict = grade(swap)
    assert "\n" not in verdict.message and "test_graders.py:" in verdict.report.findings[0].site
