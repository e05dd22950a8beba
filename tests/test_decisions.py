"""The pure decisions, against any sequence of replies: they end, within limits, the same way after any resume."""

import json

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from hubspoke_agents.journal import Journal
from hubspoke_agents.roles import Supervisor, Worker
from hubspoke_agents.tools.functions import function_tool
from hubspoke_agents.worker_rules import WorkerRules
from hubspoke_bus import subjects
from hubspoke_bus.messages import Allowance, Assignment, Call, FileName, Outcome, Reply, Report, Usage, decode, encode
from hubspoke_supervisor import budget
from hubspoke_supervisor.prompts import Subordinate, describe
from hubspoke_supervisor.rules import BossRules

COST = Usage(1, 90, 10)
IDS = st.sampled_from(["x", "y", "z", "a-1", "a-2", "b-1", ""])
WORDS = st.sampled_from(["", "one", "two", "three"])
ARGUMENTS = st.one_of(
    st.fixed_dictionaries({"instruction": WORDS}, optional={"id": IDS, "inputs": st.lists(IDS, max_size=2)}).map(
        json.dumps
    ),
    st.fixed_dictionaries({}, optional={"answer": WORDS, "forward": IDS, "confidence": st.floats(0, 2)}).map(
        json.dumps
    ),
    st.fixed_dictionaries({"summary": WORDS}, optional={"status": st.sampled_from(["done", "failed"])}).map(json.dumps),
    st.fixed_dictionaries({"id": IDS}).map(json.dumps),
    st.text(max_size=5),
)
NAMES = st.sampled_from(["a", "a", "b", "B", "ghost", "finish", "report", "read_report"])
CALLS = st.lists(st.builds(Call, st.just("id"), NAMES, ARGUMENTS), max_size=4)
REPLIES = st.lists(
    st.builds(Reply, text=WORDS, calls=CALLS, cut_off=st.sampled_from([False] * 9 + [True]), usage=st.just(COST)),
    min_size=1,
)


def a(instruction: str) -> str:
    return instruction


BOSSES = st.builds(
    lambda **options: BossRules(Supervisor(**options), [Subordinate("a", "A"), Subordinate("b", "B")]),
    max_steps=st.integers(1, 8),
    min_confidence=st.sampled_from([None, 0.5]),
    stop_on_complete=st.booleans(),
)
WORKERS = st.integers(1, 8).map(lambda steps: WorkerRules(Worker("w", "W", max_steps=steps), {"a": function_tool(a)}))


def outcome_of(call):
    if call.refusal:
        return Outcome(call.refusal, failed=True)
    if not call.role:
        return Outcome(call.arguments, failed="two" in call.arguments)
    failed = call.role == "b"
    report = Report("failed" if failed else "done", "s", "" if failed else "o", id=call.report_id, usage=COST)
    report.task_complete = "three" in call.arguments
    return Outcome(describe(report), failed=failed, report=report)


def play(rules, replies, tokens, stored=()):
    """The loop without its I/O. Stored replies are used as they are, as on a resume."""
    journal = Journal(Assignment("task", allowance=Allowance(tokens=tokens)))
    while True:
        turn = len(journal.turns)
        if turn < len(stored):
            verdict = decode(stored[turn])
        elif report := rules.stop(journal):
            return journal, rules.seal(journal, report, None)
        else:
            reply = msgspec.structs.replace(replies[turn % len(replies)], notice=rules.notice(journal))
            if isinstance(verdict := rules.review(journal, decode(encode(reply))), Report):
                return journal, rules.seal(journal, verdict, reply)
        journal.add(verdict, [outcome_of(call) for call in verdict.calls])


@given(BOSSES | WORKERS, REPLIES, st.integers(1, 3000))
def test_any_replies_end_within_the_limits_with_a_valid_history(rules, replies, tokens):
    journal, report = play(rules, replies, tokens)
    own_calls = len(journal.turns) + bool(report.last_reply)
    assert own_calls <= rules.role.max_steps
    assert (own_calls - 1) * COST.tokens < tokens
    assert report.output.strip() if report.status == "done" else report.reason
    for exchange in journal.exchanges("notice"):
        assert len(exchange.results) == max(1, len(exchange.reply.calls))
        assert all(exchange.results)


@given(BOSSES | WORKERS, REPLIES, st.integers(1, 3000))
def test_resuming_at_any_step_gives_the_same_outcome(rules, replies, tokens):
    journal, report = play(rules, replies, tokens)
    stored = [encode(turn.reply) for turn in journal.turns]
    for step in range(len(stored) + 1):
        resumed, same = play(rules, replies, tokens, stored[:step])
        assert (same, resumed.exchanges()) == (report, journal.exchanges())


@given(BOSSES, REPLIES)
def test_a_boss_is_done_only_on_a_successful_report_and_its_plans_can_run(rules, replies):
    journal, report = play(rules, replies, None)
    assert report.status != "done" or any(heard.status == "done" for heard in journal.reports.values())
    ids = [call.report_id for call, _ in journal.calls() if call.role]
    assert len(ids) == len(set(ids))
    for turn in journal.turns:
        ended = set()
        for _ in turn.reply.calls:
            ended |= {index for index, call in enumerate(turn.reply.calls) if ended.issuperset(call.after)}
        assert len(ended) == len(turn.reply.calls)


@given(st.integers(1, 10**7), st.integers(0, 10**7), st.integers(1, 100))
def test_shares_never_exceed_what_is_left_and_leave_a_reserve(limit, spent, parts):
    reply = Reply(calls=[Call("id", "a", "{}", role="a")] * parts, usage=COST)
    share = budget.share(Allowance(tokens=limit, seconds=60), Usage(1, spent), reply, elapsed=10)
    left = limit - spent - COST.tokens
    assert 0 <= share.tokens * parts < max(left, 1)
    assert (share.usd, share.seconds) == (None, 44)


@given(
    st.from_regex(subjects.TASK_ID, fullmatch=True),
    st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99))),
    st.booleans(),
)
def test_a_subject_parses_back_to_its_address(task, positions, with_slot):
    address = subjects.Address("supervisor", task)
    for turn, index in positions:
        address = address.child("worker", turn, index)
    slot = subjects.call_slot(1, 2) * with_slot
    assert subjects.parse(address.subject("step", slot)) == (address, "step", slot)
    assert address.depth == len(positions)


@given(st.lists(st.sampled_from(["/", "..", ".", "a", "\\", "\n"]), max_size=6).map("".join))
def test_a_file_name_cannot_leave_its_folder(name):
    safe = not {"", ".", ".."} & set(name.split("/")) and not {"\\", "\n"} & set(name)
    try:
        accepted = msgspec.convert(name, FileName) == name
    except msgspec.ValidationError:
        accepted = False
    assert accepted == safe
