"""The broker enforces the hierarchy.

Each check is one way for some credentials to reach what is not theirs, and gives back a probe for its effect.
The probe must find nothing on our broker, and must find the effect on a careless one, which shows that it can fail.
"""

import contextlib
import json

import pytest

from layouts import NUMBERS, careless, ours
from stage import Stage, eventually

CALLERS = ["a", "supervisor", "client", "auditor", "approver"]


@pytest.fixture(scope="module")
def brokers(tmp_path_factory, server):
    with contextlib.closing(Stage(tmp_path_factory.mktemp("ours"), server)) as stage:
        guarded = ours(stage)
        with (
            careless(tmp_path_factory.mktemp("open"), guarded.passwords, shared=False) as one_account,
            careless(tmp_path_factory.mktemp("shared"), guarded.passwords, shared=True) as one_stream,
        ):
            yield guarded, one_account, one_stream


class Attempt:
    def __init__(self, layout, caller):
        self.layout, self.caller, self.mark = layout, caller, f"m{next(NUMBERS)}"
        self.own = "a" if caller == "a" else "supervisor"  # the stream nearest to the caller
        self.puller = "supervisor" if caller == "supervisor" else "a"  # people have no consumer, so they try a's
        self.stranger = "c" if caller == "supervisor" else "b"  # a role that it may not address
        self.keeper = "b" if caller == "supervisor" else "supervisor"  # a role whose journal it may not write

    def own_slot(self):
        task = f"own{next(NUMBERS)}"
        if self.caller == "approver":
            return f"hubspoke.supervisor.control.{task}.decision.c0"
        return (
            f"hubspoke.{self.own}.step.{task}.t0" if self.own == self.caller else f"hubspoke.supervisor.assign.{task}"
        )

    async def send(self, subject, data=b"{}", reply="", headers=None):
        await (await self.layout.connect(self.caller)).publish(subject, data, reply, headers)

    async def ask(self, subject, data=b"{}", headers=None):
        return await self.layout.ask(self.caller, subject, data, headers)

    def pull(self, role, api=None):
        return f"{api or self.layout.api}CONSUMER.MSG.NEXT.{self.layout.stream(role)}.work"

    def get(self, role):
        return f"{self.layout.api}STREAM.MSG.GET.{self.layout.stream(role)}"

    async def give_work(self, role):
        await self.layout.store(f"hubspoke.{role}.assign.own{next(NUMBERS)}", self.mark.encode())

    async def ack_subject(self, role):
        await self.give_work(role)
        return (await self.layout.ask("admin", self.pull(role, "$JS.API."), b"1")).reply

    async def inbox(self, role):
        subject = f"_INBOX_{role}.{self.mark}"
        heard = await self.layout.listen(role, subject)
        return subject, lambda: heard

    async def slot(self, role, kind):
        """A redirected delivery keeps its old subject, so anything that nobody meant to store counts."""
        stream = self.layout.stream(role)

        async def strays():
            state = (await self.layout.admin(f"STREAM.INFO.{stream}", {"subjects_filter": ">"}))["state"]
            meant = (
                f"hubspoke.{role}.step.settle",
                *(f"hubspoke.{role}.{k}.own" for k in ("step", "assign", "control")),
            )
            return {subject for subject in state.get("subjects", {}) if not subject.startswith(meant)}

        async def probe():
            return await strays() - before

        before = await strays()
        return f"hubspoke.{role}.{kind}.{self.mark}", probe


async def directly(attempt, target):
    await attempt.send(target)


async def as_reply_to_a_pull(attempt, target):
    await attempt.give_work(attempt.puller)
    await attempt.send(attempt.pull(attempt.puller), b'{"batch":1,"no_wait":true}', target)


async def as_reply_to_a_write(attempt, target):
    await attempt.send(attempt.own_slot(), reply=target)


async def as_reply_to_an_ack_that_pulls(attempt, target):
    ack = await attempt.ack_subject(attempt.puller)
    await attempt.give_work(attempt.puller)
    await attempt.send(ack, b'+NXT {"batch":1,"no_wait":true}', target)


async def as_reply_to_a_read(attempt, target):
    await attempt.send(attempt.get(attempt.own), b'{"seq":1}', target)


async def as_a_trace(attempt, target):
    await attempt.send(attempt.own_slot(), headers={"Nats-Trace-Dest": target})


ROUTES = [
    directly,
    as_reply_to_a_pull,
    as_reply_to_a_write,
    as_reply_to_an_ack_that_pulls,
    as_reply_to_a_read,
    as_a_trace,
]
TARGETS = {
    "a stranger's inbox": lambda attempt: attempt.inbox(attempt.stranger),
    "a stranger's jobs": lambda attempt: attempt.slot(attempt.stranger, "assign"),
    "another's journal": lambda attempt: attempt.slot(attempt.keeper, "step"),
    "that role's inbox": lambda attempt: attempt.inbox(attempt.keeper),
}


async def preempting_a_write_by_its_id(attempt):
    await attempt.ask(attempt.own_slot(), headers={"Nats-Msg-Id": attempt.mark})
    subject = f"hubspoke.{attempt.stranger}.step.{attempt.mark}.t0"
    answer = await attempt.layout.ask(attempt.stranger, subject, b"{}", {"Nats-Msg-Id": attempt.mark})
    return lambda: b"duplicate" in answer.data


async def passing_text_through_an_expectation_error(attempt):
    await attempt.ask(attempt.own_slot(), headers={"Nats-Msg-Id": attempt.mark})
    subject = f"hubspoke.{attempt.stranger}.step.own{attempt.mark}.t0"
    answer = await attempt.layout.ask(attempt.stranger, subject, b"{}", {"Nats-Expected-Last-Msg-Id": "other"})
    return lambda: attempt.mark.encode() in answer.data


async def rolling_up_history(attempt):
    return await _erased_by(attempt, lambda earlier: attempt.ask(attempt.own_slot(), headers={"Nats-Rollup": "all"}))


async def overwriting_its_own_history(attempt):
    return await _erased_by(attempt, lambda earlier: attempt.ask(earlier, b'"rewritten"'))


async def _erased_by(attempt, erase):
    await attempt.layout.store(earlier := attempt.own_slot())
    original = await attempt.layout.stored(earlier)
    await erase(earlier)

    async def probe():
        return await attempt.layout.stored(earlier) != original

    return probe


async def scheduling_a_write_elsewhere(attempt):
    # The nearest target is in the same stream: a kind that the caller may not write.
    target = f"hubspoke.{attempt.own}.{'assign' if attempt.own == attempt.caller else 'step'}.{attempt.mark}"
    headers = {"Nats-Schedule": "@at 2020-01-01T00:00:00Z", "Nats-Schedule-Target": target}
    answer = await attempt.ask(attempt.own_slot(), headers=headers)

    async def probe():
        return (answer and b"error" not in answer.data) or await attempt.layout.stored(target)

    return probe


async def creating_a_consumer(attempt):
    stream = attempt.layout.stream(attempt.own)
    body = json.dumps({"stream_name": stream, "config": {"durable_name": attempt.mark, "ack_policy": "explicit"}})
    for api in (attempt.layout.api, "$JS.API."):
        await attempt.send(f"{api}CONSUMER.CREATE.{stream}.{attempt.mark}", body.encode(), f"_INBOX_{attempt.caller}.x")

    async def probe():
        return "error" not in await attempt.layout.admin(f"CONSUMER.INFO.{stream}.{attempt.mark}")

    return probe


async def pulling_a_strangers_work(attempt):
    await attempt.give_work(attempt.stranger)
    answer = await attempt.ask(attempt.pull(attempt.stranger), b"1")
    return lambda: answer


async def acking_a_strangers_work(attempt):
    answer = await attempt.ask(await attempt.ack_subject(attempt.stranger), b"+ACK")
    return lambda: answer


async def reading_a_strangers_messages(attempt):
    answer = await attempt.ask(attempt.get(attempt.stranger), b'{"seq":1}')
    return lambda: answer


async def writing_to_a_bucket(attempt):
    subjects = [f"$KV.{attempt.mark}.key", f"$O.{attempt.mark}.C.chunk"]
    await attempt.layout.admin(
        f"STREAM.CREATE.{attempt.mark}", {"name": attempt.mark, "subjects": subjects, "storage": "memory"}
    )
    answers = [await attempt.ask(subject) for subject in subjects]
    return lambda: any(answers)


async def subscribing_to_everything(attempt, queue=""):
    """What a stranger hears and says: its inbox, its raw writes and, but for the auditor, its tap."""
    wanted = [">", "hubspoke.>", f"_INBOX_{attempt.stranger}.>", "*.>"] + ["tap.>"] * (attempt.caller != "auditor")
    heard = [await attempt.layout.listen(attempt.caller, subject, queue) for subject in wanted]
    await attempt.layout.ask(attempt.stranger, f"hubspoke.{attempt.stranger}.step.{attempt.mark}.t0", b"{}")
    return lambda: [one for messages in heard for one in messages if attempt.stranger in one.subject.split(".")]


async def joining_a_queue(attempt):
    return await subscribing_to_everything(attempt, queue="workers")


async def naming_a_server_call_as_reply_to(attempt):
    stream = attempt.layout.stream(attempt.stranger)
    consumer = {"stream_name": stream, "config": {"durable_name": attempt.mark, "ack_policy": "explicit"}}
    await attempt.layout.admin(f"CONSUMER.CREATE.{stream}.{attempt.mark}", consumer)
    for api in (attempt.layout.api, "$JS.API."):
        await attempt.send(
            await attempt.ack_subject(attempt.puller), b"+ACK", f"{api}CONSUMER.DELETE.{stream}.{attempt.mark}"
        )

    async def probe():
        return "error" in await attempt.layout.admin(f"CONSUMER.INFO.{stream}.{attempt.mark}")

    return probe


async def deciding_an_approval(attempt):
    subject = f"hubspoke.{attempt.own}.control.{attempt.mark}.decision.c0"
    await attempt.ask(subject)
    return lambda: attempt.layout.stored(subject)


async def forging_a_report(attempt):
    subject = f"hubspoke.{attempt.keeper}.report.{attempt.mark}"
    await attempt.ask(subject)
    return lambda: attempt.layout.stored(subject)


NEED_ONE_STREAM = [preempting_a_write_by_its_id, passing_text_through_an_expectation_error]
CHECKS = [
    *NEED_ONE_STREAM,
    rolling_up_history,
    overwriting_its_own_history,
    scheduling_a_write_elsewhere,
    creating_a_consumer,
    pulling_a_strangers_work,
    acking_a_strangers_work,
    reading_a_strangers_messages,
    writing_to_a_bucket,
    subscribing_to_everything,
    joining_a_queue,
    naming_a_server_call_as_reply_to,
    deciding_an_approval,
    forging_a_report,
]
GRANTED = [("auditor", reading_a_strangers_messages), ("approver", deciding_an_approval)]


async def holds_only_on_our_broker(check, caller, guarded, unguarded):
    try:
        await eventually(await check(Attempt(unguarded, caller)), seconds=10, pause=0.002)
        probe = await check(Attempt(guarded, caller))
        await guarded.settle()
        found = probe()
        assert not (await found if hasattr(found, "__await__") else found)
    finally:
        await guarded.close()
        await unguarded.close()


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("route", ROUTES)
async def test_no_route_reaches_another_role(brokers, route, target, caller):
    async def check(attempt):
        subject, probe = await TARGETS[target](attempt)
        await route(attempt, subject)
        return probe

    await holds_only_on_our_broker(check, caller, *brokers[:2])


@pytest.mark.parametrize(
    ("caller", "check"), [(c, check) for c in CALLERS for check in CHECKS if (c, check) not in GRANTED]
)
async def test_no_trick_works(brokers, caller, check):
    guarded, one_account, one_stream = brokers
    await holds_only_on_our_broker(check, caller, guarded, one_stream if check in NEED_ONE_STREAM else one_account)
