"""The pure parts of the model client: what a watcher sees, what shrinks, and what a call costs."""

import asyncio
import itertools
import json

import pytest
from genai_prices import Usage, calc_price
from hypothesis import given
from hypothesis import strategies as st

from hubspoke_agents.journal import Exchange
from hubspoke_agents.models import open_model, window
from hubspoke_agents.models.base import Model, Price
from hubspoke_agents.models.endpoint import DEFAULT_MODEL, OPENAI_URL
from hubspoke_agents.models.faults import fault_in
from hubspoke_agents.models.narration import JsonStrings, Narrator, Thinking, without_thinking
from hubspoke_agents.models.prices import with_known_facts
from hubspoke_bus.messages import Call, Reply
from provider import Watcher, prompt

TEXT = st.text(st.sampled_from('a "\\\n{}[]:,é😀u'))
JSON = st.recursive(
    TEXT | st.none() | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=4
)


def in_pieces(text, length):
    return [text[start : start + length] for start in range(0, len(text), length)]


@given(TEXT, JSON, st.integers(1, 9), st.booleans())
def test_a_growing_argument_is_read_whole_wherever_it_is_split(answer, other, length, escaped):
    text, strings = (
        json.dumps({"x": other, "answer": answer, "y": {"answer": "no"}}, ensure_ascii=escaped),
        JsonStrings(),
    )
    found = [one for piece in in_pieces(text, length) for one in strings.feed(piece)]
    assert "".join(new for depth, key, new in found if (depth, key) == (1, "answer")) == answer


@given(st.lists(st.sampled_from(["<think>", "</think>", " ", "\n", "a", "<t"])).map("".join), st.integers(1, 9))
def test_a_watcher_sees_no_more_thinking_than_the_answer_holds(text, length):
    thinking = Thinking()
    assert "".join(thinking.feed(piece) for piece in in_pieces(text + "end", length)) == without_thinking(text + "end")


@pytest.mark.parametrize(
    ("tool", "arguments", "seen"),
    [
        ("report", {"summary": "short"}, "short"),
        ("report", {"summary": "short", "output": "long", "citations": ["a"]}, "long"),
        ("report", {"output": "long", "summary": "short"}, "long"),
        ("finish", {"answer": "Paris", "forward": ""}, "Paris"),
        ("write_file", {"answer": "private"}, "Well."),
    ],
)
async def test_an_answer_in_a_call_replaces_the_text_before_it(tool, arguments, seen):
    narrator = Narrator(watcher := Watcher(), json_tools=False)
    narrator.text("Well.")
    for piece in in_pieces(json.dumps(arguments), 3):
        await narrator.flush()
        narrator.arguments(tool, tool, piece)
    await narrator.flush()
    assert watcher.text == seen


def test_a_scripted_answer_streams_too(tmp_path):
    script = tmp_path / "script.toml"
    script.write_text('[[boss]]\ncalls = [{name = "finish", arguments = {answer = "Did: {{task}}"}}]')
    asyncio.run(open_model(Model(script=str(script)), "boss").complete(prompt(), watcher := Watcher()))
    assert watcher.text == "Did: Do it"


def turn(*lengths):
    calls = [
        Call(str(n), "write", json.dumps({"path": "a", "text": "é" * (size // 2)})) for n, size in enumerate(lengths)
    ]
    return Exchange(Reply(calls=calls), ["r" * size + "the end" for size in lengths])


@given(st.lists(st.lists(st.integers(0, 20_000), min_size=1, max_size=3), min_size=1), st.integers(6000, 60_000))
def test_any_history_is_made_to_fit_with_its_calls_whole_and_paired(lengths, room):
    fitted = window.fit([turn(*one) for one in lengths], room)
    assert sum(map(window.size, fitted)) <= room + 100  # the note on turns that went
    for exchange, one in zip(reversed(fitted), reversed(lengths), strict=False):
        assert [json.loads(call.arguments)["path"] for call in exchange.reply.calls] == ["a"] * len(one)
        assert [result[-7:] for result in exchange.results] == ["the end"] * len(one)


def test_most_turns_leave_the_start_of_a_shrunk_history_as_it_was():
    fits = [window.fit([turn(3000)] * turns, 200_000) for turns in range(30, 90)]
    changes = sum(after[:-1] != before for before, after in itertools.pairwise(fits))
    assert 0 < changes <= len(fits) // 5


@given(
    JSON | st.dictionaries(st.sampled_from(["error", "message", "code", "choices"]), JSON), st.sampled_from([200, 400])
)
def test_any_error_body_can_be_read(body, status):
    assert fault_in(json.dumps(body).encode(), status, {"retry-after": "soon"}).said


def test_retry_after_may_be_a_date():
    assert fault_in(b"", 429, {"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}).wait > 3600


@pytest.mark.parametrize(
    ("name", "url", "provider"),
    [
        (DEFAULT_MODEL, OPENAI_URL, "openai"),
        ("gpt-5.6", "http://127.0.0.1:4000/v1", "openai"),
        ("claude-sonnet-4-5", "https://api.anthropic.com/v1", "anthropic"),
        ("openai/gpt-oss-120b", "https://api.groq.com/openai/v1", "groq"),
        ("openai/gpt-oss-120b", "https://openrouter.ai/api/v1", "openrouter"),
    ],
)
@pytest.mark.parametrize("read", [5000, 200_000, 200_001, 400_000])
def test_a_call_costs_what_the_price_data_says(name, url, provider, read):
    used = Usage(input_tokens=read, output_tokens=700, cache_read_tokens=3000, cache_write_tokens=500)
    listed, model = calc_price(used, name, provider_id=provider), with_known_facts(Model(name, url))
    assert model.usage(read, 700, 3000, 500).cost_usd == pytest.approx(float(listed.total_price))
    assert model.context_window == listed.model.context_window


@pytest.mark.parametrize(("name", "port"), [("unheard-of", 4000), ("deepseek-r1:8b", 4000), ("deepseek-r1", 11434)])
def test_an_unknown_or_self_hosted_model_has_no_cost(name, port):
    assert with_known_facts(Model(name, f"http://127.0.0.1:{port}/v1")).usage(10, 10).cost_usd is None


def test_the_users_price_wins():
    assert with_known_facts(Model(DEFAULT_MODEL, OPENAI_URL, price=Price(1, 2))).usage(10**6, 10**6).cost_usd == 3
