"""The ways in which OpenAI-compatible servers differ, each as that server sends it, plain and streamed."""

import asyncio
import contextlib
import json
import re
import socket
import time

import aiohttp
import openai
import pytest
from msgspec.structs import replace

from hubspoke_agents.models import faults, open_model
from hubspoke_agents.models.base import Model, ModelError, Price
from hubspoke_agents.models.endpoint import MissingKey
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.messages import Call, Reply, decode, encode
from mock_model import Http, call
from provider import (
    THOUGHT,
    USAGE,
    Provider,
    Watcher,
    as_the_sdk_reads,
    call_item,
    delta,
    either,
    error,
    event,
    message_item,
    prompt,
    response,
    stream,
    tool_call,
    whole,
)

KEY = "k3y-0f-the-t3st"
SIGNED = {"google": {"thought_signature": "c2ln"}}
USE_RESPONSES = error(
    400,
    "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. Use /v1/responses.",
    type="invalid_request_error",
    param="reasoning_effort",
    code=None,
)


@pytest.fixture(scope="module")
def server():
    with contextlib.closing(Provider()) as provider:
        yield provider


@pytest.fixture(autouse=True)
def quick_and_local(monkeypatch, mock):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{mock.url}/default")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(faults, "FIRST_WAIT", 0.0001)
    monkeypatch.setattr(faults, "TRANSIENT_SECONDS", 0)
    monkeypatch.setattr(faults, "UNREACHABLE_SECONDS", 0)


@pytest.fixture(autouse=True)
async def closed_connections(monkeypatch):
    """A replica keeps its connections until it exits."""
    sessions, new_session = [], aiohttp.ClientSession
    monkeypatch.setattr(
        aiohttp, "ClientSession", lambda **options: sessions.append(new_session(**options)) or sessions[-1]
    )
    yield
    for session in sessions:
        await session.close()


@pytest.fixture(params=["plain", "streamed"])
def sink(request):
    return Watcher() if request.param == "streamed" else None


def made(reply):
    return [(one.name, one.arguments) for one in reply.calls]


async def next_turn(model, sink, result="ok"):
    """Ask, take the reply through the journal's encoding, and ask again."""
    reply = decode(encode(await model.complete(prompt(), sink)))
    await model.complete(prompt((reply, *[result] * max(len(reply.calls), 1))), sink)
    return reply


# Requests


async def test_a_request_holds_only_what_every_server_takes(mock):
    mock.answers(call("read", p="a"))
    await next_turn(mock.model(), None)
    assert mock.sent.keys() == {"model", "messages", "tools"}
    assert mock.sent["tools"][1]["function"]["parameters"] == {"type": "object", "properties": {}}
    assert as_the_sdk_reads(mock.sent) == mock.sent


async def test_the_output_cap_changes_its_name_when_the_server_asks(mock, sink):
    mock.answers(error(400, "Not here.", param="max_tokens", code="unsupported_parameter"), "fine")
    await next_turn(mock.model(params={"max_completion_tokens": 9}), sink)
    caps = [{name: n for name, n in request.body.items() if "max" in name} for request in mock.requests]
    assert caps == [{"max_tokens": 9}, {"max_completion_tokens": 9}, {"max_completion_tokens": 9}]


async def test_a_refused_param_is_an_error_and_is_not_dropped(mock):
    mock.answers(error(400, "'temperature' does not support 0.2", param="temperature"))
    with pytest.raises(ModelError, match=r"params.*temperature"):
        await mock.model(params={"temperature": 0.2}).complete(prompt(), None)
    assert len(mock.requests) == 1


async def test_a_server_that_refuses_stream_options_still_streams(mock):
    mock.answers(Http(422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]}), "fine")
    await mock.model().complete(prompt(), watcher := Watcher())
    assert watcher.text == "fine"
    assert "stream_options" not in mock.sent


# The Responses API


async def test_a_model_that_takes_tools_only_as_responses_is_asked_there(mock, sink):
    mock.answers(USE_RESPONSES, response(THOUGHT, message_item("Looking.", phase="commentary"), call_item()))
    reply = await next_turn(mock.model(params={"reasoning_effort": "low", "max_tokens": 99}), sink)
    assert [request.path for request in mock.requests] == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    assert (made(reply), reply.usage.cached_tokens) == ([("read", '{"p":"a"}')], 40)
    sent = {name: value for name, value in mock.sent.items() if name != "stream"}
    assert (sent["store"], sent["reasoning"], sent["max_output_tokens"]) == (False, {"effort": "low"}, 99)
    assert sent["input"][2:] == [
        THOUGHT,
        message_item("Looking.", phase="commentary"),
        call_item(),
        {"type": "function_call_output", "call_id": "call_1", "output": "ok"},
    ]
    assert sent["tools"][1]["parameters"] == {"type": "object", "properties": {}}
    assert as_the_sdk_reads(sent) == sent


async def test_calls_that_are_open_when_the_api_changes_all_go_on(mock):
    mock.answers(lambda r: USE_RESPONSES if "messages" in r.body else response(message_item("fine"))(r))
    model = mock.model()
    replies = await asyncio.gather(*(model.complete(prompt(), None) for _ in range(5)))
    assert [reply.text for reply in replies] == ["fine"] * 5


async def test_a_pinned_api_is_kept_and_tools_are_never_dropped(mock):
    mock.answers(USE_RESPONSES)
    with pytest.raises(ModelError, match="/v1/responses"):
        await mock.model(api="chat").complete(prompt(), None)
    assert len(mock.requests) == 1


@pytest.mark.parametrize(
    "output", [[THOUGHT], [{"type": "reasoning", "id": "rs_1", "summary": []}, call_item()]], ids=["last", "id only"]
)
async def test_reasoning_that_the_server_would_refuse_is_not_sent_back(mock, sink, output):
    mock.answers(response(*output))
    await next_turn(mock.model(api="responses"), sink)
    assert not any("id" in item for item in mock.sent["input"])


async def test_sealed_reasoning_is_left_out_where_it_is_not_offered_or_cannot_be_opened(mock, sink):
    mock.answers(
        error(400, "Encrypted content is not supported with this model.", param="include"),
        response(THOUGHT, call_item()),
        error(400, "The encrypted content gA could not be verified.", code="invalid_encrypted_content"),
        response(message_item("fine")),
    )
    await next_turn(mock.model(api="responses"), sink)
    assert "include" not in mock.sent
    assert [item["type"] for item in mock.sent["input"][2:]] == ["function_call", "function_call_output"]


async def test_an_incomplete_response_is_cut_off_and_a_failed_one_is_retried(mock, sink):
    failed = {"status": "failed", "output": [], "error": {"code": "server_error", "message": "Oops"}}
    mock.answers(
        stream({"type": "response.failed", "response": failed}) if sink else Http(200, failed),
        stream({"type": "error", "code": "rate_limit_exceeded", "message": "Slow down"}),
        response(call_item(arguments='{"p": "a'), status="incomplete"),
    )
    assert (await mock.model(api="responses").complete(prompt(), sink)).cut_off


async def test_an_answer_streams_from_the_responses_api(mock):
    mock.answers(response(THOUGHT, call_item("finish", '{"answer": "Paris"}')))
    await mock.model(api="responses").complete(prompt(), watcher := Watcher())
    assert watcher.pieces == list("Paris")


# Models without tool calling


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "registry.ollama.ai/library/m:latest does not support tools"),
        error(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'),
        error(500, "tools param requires --jinja flag"),
        error(404, "No endpoints found that support tool use."),
        error(400, "`tool calling` is not supported with this model"),
    ],
)
async def test_a_model_without_tools_is_offered_them_as_a_schema(mock, sink, refusal):
    calls = [{"name": "read", "arguments": {"p": "a"}}, {"name": "list_tables", "arguments": {}}]
    mock.answers(refusal, json.dumps({"calls": calls}))
    reply = await next_turn(mock.model(), sink)
    assert (made(reply), reply.text) == ([("read", '{"p":"a"}'), ("list_tables", "{}")], "")
    assert "tools" not in mock.sent
    assert "list_tables" in json.dumps(mock.sent["response_format"]["json_schema"])
    system, _, own, results = (message["content"] for message in mock.sent["messages"])
    assert "Read a file." in system
    assert (json.loads(own), results) == ({"calls": calls}, "Result of read:\nok\n\nResult of list_tables:\nok")


async def test_json_mode_works_where_the_schema_switch_is_refused(mock, sink):
    fenced = '```json\n{"calls": [{"name": "finish", "arguments": {"answer": "In Paris"}}]}\n```'
    mock.answers(Http(400, {"error": "'response_format.type' must be 'text'"}), fenced)
    reply = await mock.model(tool_mode="json").complete(prompt(), sink)
    assert made(reply) == [("finish", '{"answer":"In Paris"}')]
    assert not sink or sink.text == "In Paris"


async def test_json_mode_fits_the_responses_api(mock):
    mock.answers(response(message_item('{"name": "read", "arguments": {"p": "a"}}')))
    reply = await next_turn(mock.model(api="responses", tool_mode="json"), None)
    assert made(reply) == [("read", '{"p":"a"}')]
    assert as_the_sdk_reads(mock.sent) == mock.sent


@pytest.mark.parametrize("text", ['{"calls": [{"name": "read", "argu', '{"calls": []}', 'See {"calls": [1]} there'])
async def test_broken_json_calls_are_sent_back(mock, text):
    mock.answers(text)
    reply = await mock.model(tool_mode="json").complete(prompt(), None)
    assert reply.objection
    assert not reply.calls


# State that goes back


DETAILS = [{"type": "reasoning.text", "index": 0, "text": "Hm"}, {"type": "reasoning.encrypted", "data": "x"}]


@pytest.mark.parametrize("state", [{"reasoning_content": "Hm"}, {"reasoning": "Hm", "reasoning_details": DETAILS}])
@pytest.mark.parametrize("signed", [SIGNED, {"vertex": {"thought_signature": "c2ln"}}])
async def test_opaque_fields_go_back_to_their_own_endpoint_alone(mock, sink, state, signed):
    calls = [tool_call("functions.Read:0", extra_content=signed)]
    mock.answers(either(tool_calls=calls, **state))
    reply = await next_turn(mock.model(), sink)
    assert mock.sent["messages"][2] == {"role": "assistant", "content": None, "tool_calls": calls, **state}
    await mock.model(base_url=f"{mock.url}/other").complete(prompt((reply, "ok")), sink)
    assert mock.sent["messages"][2] == {"role": "assistant", "content": None, "tool_calls": [tool_call("c00000000")]}


async def test_state_that_is_streamed_in_fragments_is_joined(mock):
    first = {"type": "reasoning.text", "index": 0, "format": "x"}
    mock.answers(
        stream(
            delta(reasoning="H", reasoning_details=[first | {"text": "H"}]),
            delta(reasoning="m", reasoning_details=[first | {"text": "m"}]),
            delta(reasoning_details=[first | {"signature": "s"}]),
            delta(tool_calls=[tool_call()]),
            delta(tool_calls=[{"extra_content": SIGNED}]),
        )
    )
    reply = await mock.model().complete(prompt(), Watcher())
    assert reply.opaque == {"reasoning": "Hm", "reasoning_details": [first | {"text": "Hm", "signature": "s"}]}
    assert [one.opaque for one in reply.calls] == [{"extra_content": SIGNED}]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_a_field_that_the_server_sent_and_then_refuses_is_left_out(mock, sink, field):
    refusal = error(400, f"'messages.2' : property '{field}' is unsupported")
    mock.answers(either(tool_calls=[tool_call()], **{field: "Hm"}), refusal, "fine")
    await next_turn(mock.model(), sink)
    assert field not in mock.sent["messages"][2]


@pytest.mark.parametrize(
    ("demand", "field"),
    [
        ("The `reasoning_content` in the thinking mode must be passed back to the API.", '"reasoning_content"'),
        ("Function call is missing a thought_signature in functionCall parts.", '"thought_signature"'),
    ],
)
async def test_state_that_another_models_turn_lacks_is_filled_in(mock, sink, demand, field):
    refusal = Http(400, [{"error": {"message": demand}}], {"Content-Type": "application/octet-stream"})
    mock.answers(lambda request: "fine" if field in json.dumps(request.body) else refusal)
    foreign = Reply(calls=[Call("a", "read", "{}")], origin="elsewhere")
    assert (await mock.model().complete(prompt((foreign, "ok")), sink)).text == "fine"


# Ids, arguments and text


async def test_ids_that_are_missing_or_doubled_are_minted_and_others_are_kept(mock, sink):
    ids = ["", None, "list_dir:0", "list_dir:0"]
    mock.answers(either(tool_calls=[tool_call(one, arguments=f'{{"p":{n}}}') for n, one in enumerate(ids)]))
    reply = await next_turn(mock.model(), sink)
    first, second, kept, doubled = (one.id for one in reply.calls)
    assert kept == "list_dir:0"
    assert all(re.fullmatch("[A-Za-z0-9]{9}", minted) for minted in (first, second, doubled))
    assert [message["tool_call_id"] for message in mock.sent["messages"][3:]] == [first, second, kept, doubled]


@pytest.mark.parametrize(("given", "read"), [("", "{}"), (None, "{}"), ("null", "{}"), ({"p": "a"}, '{"p":"a"}')])
async def test_arguments_in_any_form_become_an_object(mock, sink, given, read):
    mock.answers(either(tool_calls=[tool_call(arguments=given)]))
    assert made(await next_turn(mock.model(), sink)) == [("read", read)]


@pytest.mark.parametrize("bad", ['{"p": "cut of', "[1]"])
async def test_a_bad_call_is_kept_as_written_and_sent_back_harmless(mock, sink, bad):
    mock.answers(either("length", tool_calls=[tool_call(name="Data Analyst", arguments=bad)]))
    reply = await (model := mock.model()).complete(prompt(), sink)
    assert (reply.cut_off, made(reply)) == (True, [("Data Analyst", bad)])
    await model.complete(prompt((replace(reply, calls=[replace(reply.calls[0], refusal="No")]), "No")), sink)
    assert mock.sent["messages"][2]["tool_calls"] == [tool_call(name="Data_Analyst", arguments="{}")]


@pytest.mark.parametrize(
    "message",
    [
        {"content": "<tool_call><function=read><parameter=p>a</parameter></function></tool_call>"},
        {"content": 'I will look.\n[TOOL_CALLS][{"name": "read", "arguments": {}}]'},
        {"content": '{"name": "read", "parameters": {"p": "a"}}'},
        {"content": None, "reasoning_content": 'So: <tool_call>{"name": "read"}</tool_call>'},
    ],
)
async def test_a_call_that_arrives_as_text_is_neither_made_nor_an_answer(mock, sink, message):
    mock.answers(either(**message))
    reply = await mock.model().complete(prompt(), sink)
    assert "parser" in reply.objection
    assert not reply.calls


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("<think>Hm.</think>\n\nParis", "Paris"),
        ([{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}, {"type": "text", "text": "P"}], "P"),
        ("Qwen wraps its calls in <tool_call> tags.",) * 2,
        ("one\u2028line\x85",) * 2,
    ],
)
async def test_the_answer_is_the_text_without_the_thinking(mock, sink, content, text):
    mock.answers(either(content=content))
    reply = await mock.model().complete(prompt(), sink)
    assert (reply.text, reply.objection) == (text, "")
    assert not sink or sink.text == text


async def test_half_a_character_does_not_lose_the_reply(mock, sink):
    mock.answers(Http(200, b'{"choices": [{"message": {"content": "a\\ud83d\xff"}}]}'))
    assert (await mock.model().complete(prompt(), sink)).text == "a?\ufffd"


async def test_a_bad_generation_is_retried_and_then_told_to_the_model(mock, sink):
    slip = error(400, "Failed", type="invalid_request_error", code="tool_use_failed", failed_generation="per day")
    mock.answers(slip, slip, "fine", slip)
    assert (await mock.model().complete(prompt(), sink)).text == "fine"
    assert (await mock.model().complete(prompt(), sink)).objection


# Streams


def piece(arguments, name=None, **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


A, B = '{"p":"a"}', '{"p":"b"}'
TWO_CALLS = {
    "no index": [piece(A[:4], "read", id="1"), piece(A[4:]), piece(B[:4], "read", id="2"), piece(B[4:])],
    "index always 0": [piece(A, "read", id="1", index=0), piece(B, "read", id="2", index=0)],
    "no index and no id": [piece(A, "read", id=""), piece(B, "read", id="")],
    "one id twice": [piece(A, "read", id="1", index=0), piece(B, "read", id="1", index=1)],
    "interleaved": [piece("", "read", index=0), piece("", "read", index=1), piece(A, index=0), piece(B, index=1)],
    "by id": [piece("", "read", id="1"), piece("", "read", id="2"), piece(A, id="1"), piece(B, id="2")],
    "name repeated": [piece(A[:4], "read", id="1"), piece(A[4:], "read", id="1"), piece(B, "read", id="2")],
}


@pytest.mark.parametrize("parts", TWO_CALLS.values(), ids=TWO_CALLS)
@pytest.mark.parametrize("finish", ["stop", "", None])
async def test_streamed_calls_are_told_apart_whatever_the_finish_reason(mock, parts, finish):
    mock.answers(stream(*(delta(finish, tool_calls=[part]) for part in parts)))
    assert made(await mock.model().complete(prompt(), Watcher())) == [("read", A), ("read", B)]


@pytest.mark.parametrize(
    "ending",
    [
        [],
        [{"error": {"code": 502, "message": "Lost"}, **delta("error")}],
        [{"error": {"message": "Lost"}, "choices": []}],
        [delta("error")],
    ],
)
async def test_a_stream_that_breaks_off_is_discarded_and_retried(mock, ending):
    mock.answers(stream(delta(content="Wro", tool_calls=[tool_call()]), *ending, done=bool(ending)), "Right")
    reply = await mock.model().complete(prompt(), watcher := Watcher())
    assert (reply.text, reply.calls, watcher.text) == ("Right", [], "Right")


async def test_text_is_seen_before_the_reply_ends_however_its_bytes_are_split(mock):
    watcher = Watcher()

    async def slowly():
        for byte in (": waiting\r\n\r\n" + event(delta(content="Café")).replace("\n", "\r\n")).encode():
            yield bytes([byte])
            await asyncio.sleep(0)
        while not watcher.pieces:
            await asyncio.sleep(0.005)
        yield event(delta("stop", content=" noir")).encode().rstrip()

    mock.answers(slowly())
    assert (await mock.model().complete(prompt(), watcher)).text == watcher.text == "Café noir"


async def test_a_server_may_ignore_the_stream_switch(mock, sink):
    mock.answers(whole(content="fine") if sink else stream(delta(content="fine")))
    assert (await mock.model().complete(prompt(), sink)).text == "fine"
    assert not sink or sink.text == "fine"


# Usage


async def test_a_running_total_is_counted_once(mock):
    totals = [delta(content="a") | {"usage": USAGE | {"completion_tokens": n}} for n in (1, 2)]
    mock.answers(stream(*totals, delta("stop") | {"usage": None}))
    usage = (await mock.model().complete(prompt(), Watcher())).usage
    assert (usage.input_tokens, usage.output_tokens, usage.estimated, usage.cost_usd) == (100, 2, False, None)


@pytest.mark.parametrize("cached", [{"prompt_tokens_details": {"cached_tokens": 80}}, {"prompt_cache_hit_tokens": 80}])
async def test_cached_tokens_and_unlisted_thinking_are_priced(mock, sink, cached):
    mock.answers(either(content="a", usage=USAGE | cached | {"total_tokens": 150}))
    usage = (await mock.model(price=Price(10, 100, 1)).complete(prompt(), sink)).usage
    assert (usage.output_tokens, usage.cost_usd) == (50, pytest.approx((20 * 10 + 80 * 1 + 50 * 100) / 1e6))


@pytest.mark.parametrize("usage", [None, {}, {"prompt_tokens": 0, "completion_tokens": 0}])
async def test_missing_usage_is_estimated_and_marked(mock, sink, usage):
    mock.answers(either(content="word " * 400, usage=usage))
    used = (await mock.model().complete(prompt(task="word " * 800), sink)).usage
    assert used.estimated
    assert (used.input_tokens, used.output_tokens) == pytest.approx((1000, 500), rel=0.2)


async def test_a_server_that_drops_a_part_of_the_prompt_is_warned_of(mock, caplog):
    mock.answers(whole(content="a", usage=USAGE | {"prompt_tokens": 4096}))
    await mock.model().complete(prompt(task="word " * 3500), None)
    assert "dropping" not in caplog.text
    await mock.model().complete(prompt(task="word " * 8000), None)
    assert "dropping" in caplog.text


# Faults


GEMINI_QUOTA = {"code": 429, "message": "You exceeded your current quota.", "status": "RESOURCE_EXHAUSTED"}
LASTING = [
    (error(401, "Incorrect API key provided"), "refused the key. None was sent"),
    (Http(400, [{"error": {"code": 400, "message": "API key not valid."}}]), "refused the key"),
    (Http(200, {"error": {"code": 401, "message": "No auth"}}), "refused the key"),
    (error(404, "model 'm' not found"), "was not found. Check the model's name"),
    (Http(400, {"object": "error", "message": "Invalid model: m"}), "was not found"),
    (Http(200, {"error": "Model m does not exist"}), "was not found"),
    (Http(200, "<!doctype html><title>Chat</title>"), "web page"),
    (Http(307, "", {"Location": "/elsewhere"}), "was not found"),
    (error(429, "You exceeded your current quota", code="insufficient_quota"), "no quota left"),
    (Http(429, [{"error": GEMINI_QUOTA | {"details": [{"quotaId": "RequestsPerDayPerProject"}]}}]), "no quota left"),
    (error(402, "Insufficient Balance"), "no quota left"),
    (error(400, "This model's maximum context length is 8 tokens.", code=None), "too small a context window"),
    (error(429, "Request too large for m on tokens per min (TPM)"), "too small a context window"),
]


@pytest.mark.parametrize(("answer", "says"), LASTING)
async def test_a_lasting_fault_fails_at_once_with_role_and_endpoint(mock, sink, answer, says):
    mock.answers(answer)
    with pytest.raises(ModelError, match=rf"analyst \(m at {mock.url}\).*{says}"):
        await mock.model().complete(prompt(), sink)
    assert len(mock.requests) == 1


@pytest.mark.parametrize(
    "answer",
    [
        Http(503, "<html>Unavailable</html>"),
        Http(200, None),
        Http(200, ""),
        Http(200, {"choices": []}),
        Http(200, {"error": {"code": 502, "message": "Provider returned error"}}),
        Http(200, [{"error": {"code": 503, "message": "Overloaded"}}]),
        Http(429, [{"error": GEMINI_QUOTA}]),
    ],
)
async def test_a_passing_fault_is_retried(mock, sink, answer):
    mock.answers(answer, answer, "fine")
    assert (await mock.model().complete(prompt(), sink)).text == "fine"


async def test_server_errors_are_given_up_on_and_rate_limits_are_not(mock):
    mock.answers(*[error(429, "Slow down")] * 12, error(500, "Broken"))
    with pytest.raises(ModelError, match=r"keeps failing.*HTTP 500: Broken"):
        await mock.model().complete(prompt(), None)
    assert len(mock.requests) == 12 + faults.LEAST_TRIES


@pytest.mark.parametrize("header", [{"Retry-After": "0.2"}, {"retry-after-ms": "200"}])
async def test_retry_after_is_honoured(mock, header):
    mock.answers(Http(429, {}, header), "fine")
    began = time.monotonic()
    await mock.model().complete(prompt(), None)
    assert time.monotonic() - began >= 0.2


async def test_max_concurrent_caps_the_open_requests(mock):
    counts = [0]

    async def slow(request):
        counts.append(counts[-1] + 1)
        await asyncio.sleep(0.02)
        counts.append(counts[-1] - 1)
        return "fine"

    mock.on("m", slow)
    model = mock.model(max_concurrent=2)
    await asyncio.gather(*(model.complete(prompt(), None) for _ in range(8)))
    assert (max(counts), len(mock.requests)) == (2, 8)


async def test_an_endpoint_that_is_down_is_named(mock):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        with pytest.raises(ModelError, match=rf"{url}\) cannot be reached. Start the server"):
            await mock.model(base_url=url).complete(prompt(), None)


# Long contexts


def history(turns, chars):
    return [(Reply(calls=[Call("a", "read", f'{{"p":{n}}}')]), f"<{n}>" + "x" * chars) for n in range(turns)]


def refuse_over(limit):
    too_long = error(400, "This model's maximum context length is exceeded.", code=None)
    return lambda request: too_long if len(json.dumps(request.body)) > limit else "fine"


@pytest.mark.parametrize(("turns", "chars"), [(10, 9000), (1, 49_000), (300, 10)])
async def test_a_history_that_overflows_shrinks_and_is_not_refused_twice(mock, sink, turns, chars):
    mock.answers(refuse_over(30_000))
    model = mock.model()
    assert (await model.complete(prompt(*history(turns, chars)), sink)).text == "fine"
    assert mock.requests[-1].task == "Do it"
    assert mock.requests[-1].results[0].startswith(f"<{turns - 1}>" + "x" * min(chars, 9000))
    asked = len(mock.requests)
    await model.complete(prompt(*history(turns + 1, chars)), sink)
    assert len(mock.requests) == asked + 1


async def test_a_known_window_is_kept_to_without_an_error(mock):
    mock.answers(refuse_over(30_000))
    await mock.model(context_window=8192).complete(prompt(*history(10, 9000)), None)
    assert [request.turn for request in mock.requests] == [10]


async def test_an_instruction_that_cannot_fit_is_an_error_and_spoils_no_other_task(mock):
    mock.answers(refuse_over(30_000))
    with pytest.raises(ModelError, match="too small a context window"):
        await (model := mock.model()).complete(prompt(*history(3, 5000), task="y" * 40_000), None)
    await model.complete(prompt(*history(3, 5000)), None)
    assert "Cut" not in json.dumps(mock.sent)


# Keys


async def test_what_the_environment_holds_for_openai_goes_to_the_default_endpoint_alone(mock, monkeypatch):
    ambient = {"API_KEY": KEY, "ORG_ID": "org-1", "PROJECT_ID": "proj-1", "CUSTOM_HEADERS": "X-Pass: pass-1"}
    for name, value in ambient.items():
        monkeypatch.setenv(f"OPENAI_{name}", value)
    monkeypatch.setenv("OTHER", "other-1")
    mock.answers("fine")
    for settings in ({"base_url": ""}, {}, {"api_key_env": "OTHER"}):
        await mock.model(**settings).complete(prompt(), None)
    seen = [set(re.findall(rf"{KEY}|[a-z]+-1\b", str(request.headers))) for request in mock.requests]
    assert seen == [{KEY, "org-1", "proj-1", "pass-1"}, set(), {"other-1"}]


@pytest.mark.parametrize("status", [200, 400, 401, 500])
@pytest.mark.parametrize("place", ["variable", "login", "query", "client"])
async def test_a_secret_that_a_server_echoes_is_hidden(mock, monkeypatch, caplog, sink, status, place):
    monkeypatch.setenv("MINE", KEY)
    settings = {
        "variable": {"api_key_env": "MINE"},
        "login": {"base_url": mock.url.replace("//", f"//me:{KEY}@")},
        "query": {"base_url": f"{mock.url}?key={KEY}"},
        "client": {"base_url": "", "client": lambda: openai.AsyncOpenAI(base_url=mock.url, api_key=KEY)},
    }[place]
    mock.answers(lambda r: error(status, f"Got {r.headers.get('Authorization')} {r.path} {KEY} {KEY[:5]}****t3st"))
    with pytest.raises(ModelError) as raised:
        await (model := mock.model(**settings)).complete(prompt(), sink)
    said = f"{raised.value} {model.label} {caplog.text}"
    assert "Got" in said
    assert not re.search("k3y|t3st|bWU6", said)
    assert re.search(f"{KEY}|Basic bWU6", f"{mock.requests[0].headers} {mock.requests[0].path}")


async def test_a_proxy_from_the_environment_carries_the_call(mock, monkeypatch):
    monkeypatch.setenv("http_proxy", mock.url.removesuffix("/v1"))
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    mock.answers("fine")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        model = mock.model(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
        assert (await model.complete(prompt(), None)).text == "fine"


def test_a_key_that_is_put_in_place_of_its_name_is_not_shown(mock):
    with pytest.raises(MissingKey, match="takes a name") as raised:
        mock.model(api_key_env="gsk_Abc123Def456")
    assert "Abc123" not in str(raised.value)


async def test_the_users_own_azure_client_is_used_as_it_is_configured(mock, sink):
    def azure():
        root = mock.url.removesuffix("/v1")
        return openai.AsyncAzureOpenAI(azure_endpoint=root, api_key=KEY, api_version="1", default_headers={"x-a": "b"})

    mock.answers(error(500, "Broken"))
    with pytest.raises(ModelError):
        await (model := open_model(Model("m", client=azure), "analyst")).complete(prompt(), sink)
    assert len(mock.requests) == faults.LEAST_TRIES  # the client's own retries are off
    mock.answers("fine")
    assert (await model.complete(prompt(), sink)).text == "fine"
    request = mock.requests[-1]
    assert request.path == "/openai/deployments/m/chat/completions?api-version=1"
    assert (request.headers["api-key"], request.headers["x-a"]) == (KEY, "b")


@pytest.mark.parametrize("ending", ["/", " ", "/chat/completions", "/responses/"])
async def test_a_url_works_as_people_paste_it(mock, ending):
    mock.answers("fine")
    await mock.model(base_url=mock.url + ending).complete(prompt(), None)
    assert mock.requests[0].path == "/v1/chat/completions"


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"base_url": f"me:{KEY}@localhost:1/v1"}, "'localhost:1/v1' must start with http"),
        ({"base_url": "http://localhost:port/v1"}, "must start with http"),
        ({"params": {"stream": True}}, "Remove it"),
        ({"base_url": "", "client": dict}, "returns an AsyncOpenAI"),
        ({"client": dict}, "not beside it"),
    ],
)
def test_wrong_settings_are_explained(mock, settings, says):
    with pytest.raises(ConfigError, match=says):
        mock.model(**settings)
