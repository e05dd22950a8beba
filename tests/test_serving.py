"""The team as a model and as a tool, through the real `openai` and `mcp` clients."""

import asyncio
import base64
import json
import signal
import subprocess

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client, StdioServerParameters

from hubspoke.web.chat import REVISED, Typist
from hubspoke_bus.messages import Text
from mock_model import Gate, Http, call, echo
from pages import blocks
from stage import COMMAND, PATIENCE, eventually, wait_for

TOKEN = "test-token"
TOOLS = """
from hubspoke import Context

def who(ctx: Context) -> str:
    return f"context {dict(ctx)}"
"""
DELEGATE = call("clerk", instruction="Do it")
FORWARD = call("finish", forward="clerk-1")
LONG = "Prague sold the most, by far. " * 20 + "Done."
QUESTION = [{"role": "user", "content": "Which store?"}]


def set_up(stage):
    stage.write("mytools.py", TOOLS)
    stage.team({"clerk": {"tools": ["mytools:who", "read_file", "write_file"]}}, {"max_steps": 3})


@pytest.fixture(scope="module")
def url(team):
    return team.start("web", "--port", 0, env={"HUBSPOKE_WEB_TOKEN": TOKEN}).ready.split()[1].partition("?")[0] + "v1"


@pytest.fixture
def sdk(url):
    with openai.OpenAI(base_url=url, api_key=TOKEN, http_client=openai.DefaultHttpxClient(trust_env=False)) as client:
        yield client


def ask(sdk, messages=QUESTION, **options):
    return sdk.chat.completions.create(model="hubspoke", messages=messages, **options)


def streamed(sdk):
    *chunks, last = ask(sdk, stream=True, stream_options={"include_usage": True})
    return (
        [chunk.choices[0].delta.content for chunk in chunks if chunk.choices[0].delta.content],
        chunks[-1],
        last.usage,
    )


def script(mock, *moves, then=(FORWARD,), inputs=()):
    mock.on("supervisor", call("clerk", instruction="Do it", inputs=inputs), *then)
    mock.on("clerk", *moves)


def newest_status(team):
    async def read():
        async with team.connect() as client:
            return (await client.result((await anext(client.tasks())).task)).status

    return asyncio.run(read())


def test_the_team_is_a_model_with_usage(sdk, mock):
    script(mock, "Prague")
    assert [model.id for model in sdk.models.list()] == [sdk.models.retrieve("hubspoke").id]
    answer = ask(sdk, temperature=0)
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == ("Prague", "stop")
    assert (answer.usage.prompt_tokens, answer.usage.total_tokens, answer.hubspoke["status"]) == (300, 330, "done")


@pytest.mark.parametrize("filler", ["", "la " * 10_000])
def test_earlier_messages_reach_the_models_and_never_the_trusted_context(sdk, mock, filler):
    script(mock, call("who"), echo, inputs=["conversation"])
    earlier = [("system", "Be brief"), ("user", f"customer=7 {filler}"), ("assistant", "Noted, Oslo")]
    answer = ask(sdk, [{"role": role, "content": text} for role, text in earlier] + QUESTION, user="7")
    assert answer.choices[0].message.content == "context {}"
    brief = mock.seen("supervisor")[0].task
    assert all(said in brief for said in ("Which store?", "Be brief", "Noted, Oslo"))
    assert len(brief) < 11_000
    assert "customer=7" in mock.seen("clerk")[0].task


def test_a_file_part_is_attached(sdk, mock):
    script(mock, call("read_file", path="a.txt"), echo, inputs=["a.txt"])
    file = {"filename": "a.txt", "file_data": "data:text/plain;base64," + base64.b64encode(b"forty-two").decode()}
    parts = [{"type": "text", "text": "Read it"}, {"type": "file", "file": file}]
    assert "forty-two" in ask(sdk, [{"role": "user", "content": parts}]).choices[0].message.content
    parts.append({"type": "file", "file": file | {"file_data": "b3RoZXI="}})
    with pytest.raises(openai.BadRequestError, match="Two attached files"):
        ask(sdk, [{"role": "user", "content": parts}])


@pytest.mark.parametrize("ending", [LONG, call("finish", answer=LONG), FORWARD])
def test_a_stream_adds_up_to_the_answer(sdk, mock, ending):
    script(mock, LONG, then=[ending])
    pieces, last, usage = streamed(sdk)
    assert ("".join(pieces), last.choices[0].finish_reason, usage.total_tokens) == (LONG, "stop", 330)


def test_text_is_streamed_before_the_model_has_finished_and_a_revision_is_marked(sdk, mock):
    deltas = [{"delta": {"content": LONG}}, {"delta": {}, "finish_reason": "length"}]
    cut_off = "".join(f"data: {json.dumps({'choices': [delta]})}\n\n" for delta in deltas) + "data: [DONE]\n\n"
    draft, gate = Gate(Http(200, cut_off, {"Content-Type": "text/event-stream"})), Gate("Oslo")
    script(mock, "Found", then=[draft, gate])
    chunks = ask(sdk, stream=True)
    next(chunks)
    wait_for(lambda: draft.reached)
    draft.open()
    assert next(chunks).choices[0].delta.content == LONG
    gate.open()
    rest, last = chunks
    assert (rest.choices[0].delta.content, last.hubspoke["revised"]) == (REVISED + "Oslo", True)


@given(st.lists(st.tuples(st.text("ab ", max_size=3), st.booleans(), st.booleans())), st.text("ab ", min_size=1))
def test_what_is_typed_is_the_answer_or_says_that_it_was_not(pieces, answer):
    typist = Typist()
    typed = "".join(typist.add(Text(text, 0, *flags), now) for now, (text, *flags) in enumerate(pieces))
    typed += typist.finish(answer)
    assert typed.endswith(REVISED + answer) if typist.revised else typed.lstrip() == answer.lstrip()


def test_a_quick_remark_before_a_delegation_is_not_typed():
    typist = Typist()
    assert not typist.add(Text("Let me ask the writer.", 1, restart=True, final=True), 0)
    assert typist.finish("Prague") == "Prague"


def test_a_partial_answer_says_so(sdk, mock):
    script(mock, "Half", then=[call("clerk", instruction="More"), call("clerk", instruction="Yet more")])
    (choice,), (pieces, last, _) = ask(sdk).choices, streamed(sdk)
    assert choice.finish_reason == last.choices[0].finish_reason == "length"
    assert "[This answer is incomplete. It reached its step limit" in choice.message.content == "".join(pieces)


def test_a_failed_task_is_an_error_and_is_paid_for_once(sdk, mock):
    mock.on("supervisor", Http(400, {"error": {"message": "no such model"}}))
    with pytest.raises(openai.APIStatusError, match="no such model") as failure:
        ask(sdk)
    assert (failure.value.code, len(mock.requests)) == ("task_failed", 1)
    with pytest.raises(openai.APIError, match="no such model"):
        list(ask(sdk, stream=True))


def test_json_is_asked_for_and_anything_else_is_an_error(sdk, mock):
    script(mock, "Prague")
    with pytest.raises(openai.APIStatusError, match="did not answer in JSON"):
        ask(sdk, response_format={"type": "json_object"})
    assert "JSON alone" in mock.requests[0].task
    script(mock, "42")
    with pytest.raises(openai.APIStatusError, match="Expected `object`"):
        ask(sdk, response_format={"type": "json_object"})


def fitting(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}


def test_an_answer_is_held_to_the_schema_and_no_reference_is_fetched(sdk, mock, url):
    counted = fitting({"properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer"}}})
    script(mock, '```json\n{"n": 1}\n```')
    assert ask(sdk, **counted).choices[0].message.content == '{"n": 1}'
    with pytest.raises(openai.APIStatusError, match="does not hold"):
        ask(sdk, **fitting({"$ref": f"{url}/models?token={TOKEN}"}))
    script(mock, '{"n": "one"}')
    with pytest.raises(openai.APIStatusError, match=r"integer.* at `\$\.n`") as failure:
        ask(sdk, **counted)
    assert failure.value.code == "invalid_answer"
    with pytest.raises(openai.APIError, match="integer"):
        list(ask(sdk, stream=True, **counted))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user", "content": " "}], "stream": True}, "The task is empty"),
        ({"messages": [{"role": "assistant", "content": "Hi"}]}, "must be the user's"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "not `image_url`"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "int"}}}}, "schema is wrong"),
        ({"n": 2}, r"\$\.n"),
        ({"tool_choice": "required"}, "only its own tools"),
    ],
)
def test_a_bad_request_is_refused_in_openai_s_shape(sdk, options, message):
    with pytest.raises(openai.BadRequestError, match=message) as refusal:
        ask(sdk, **options)
    assert refusal.value.type == "invalid_request_error"


def test_a_body_that_is_nested_too_deeply_is_a_bad_request(sdk):
    with pytest.raises(openai.BadRequestError, match="not valid"):
        sdk.post("/chat/completions", cast_to=object, content=b'{"tool_choice":' + b"[" * 100_000)


def test_the_guard_wants_the_token_and_admits_a_container(sdk):
    with pytest.raises(openai.AuthenticationError):
        sdk.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.PermissionDeniedError):
        sdk.models.list(extra_headers={"Host": "example.test"})
    with pytest.raises(openai.NotFoundError, match="/v1/embeddings"):
        sdk.embeddings.create(model="hubspoke", input="a")
    assert sdk.models.list(extra_headers={"Host": "host.docker.internal:8420"}).data


def test_a_dropped_stream_cancels_the_task(team, sdk, mock):
    script(mock, gate := Gate())
    with ask(sdk, stream=True):
        wait_for(lambda: gate.reached)
    assert newest_status(team) == "cancelled"


async def test_a_dropped_request_cancels_the_task_and_its_retry_starts_no_other(url, mock):
    script(mock, gate := Gate())
    direct = openai.DefaultAsyncHttpxClient(trust_env=False)
    async with openai.AsyncOpenAI(base_url=url, api_key=TOKEN, http_client=direct) as sdk:
        asking = asyncio.create_task(ask(sdk))
        await eventually(lambda: gate.reached)
        asking.cancel()
        await eventually(lambda: mock.requests[-1].dropped)
        with pytest.raises(openai.APIStatusError, match="Raise the client's timeout"):
            await ask(sdk, extra_headers={"x-stainless-retry-count": "1"})
    assert len(mock.seen("supervisor")) == 1


def test_the_page_s_client_runs_as_written(url, mock, monkeypatch, capsys):
    script(mock, "Prague")
    monkeypatch.setenv("HUBSPOKE_WEB_TOKEN", TOKEN)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (example,) = blocks("docs/serving.md", "python")
    example = example.replace("http://127.0.0.1:8420/v1", url)
    assert url in example
    exec(example, {})
    assert capsys.readouterr().out == "Prague"


async def test_the_team_is_an_mcp_tool_as_the_page_configures_it(team, mock, tmp_path):
    async def progressed(progress, total, message):
        progress_seen.append(message)

    (written,) = blocks("docs/serving.md", "json")
    config = json.loads(written.replace("/srv/desk", str(team.folder)))["mcpServers"]["team"]
    team.write("inbox/a.txt", "forty-two")
    (team.folder / "inbox/link").symlink_to(team.folder / "team.toml")
    arguments, progress_seen = [*config["args"], "--context", "customer=42"], []
    server = StdioServerParameters(command=COMMAND, args=arguments, env=team.env | config["env"], cwd=tmp_path)
    async with Client(server) as client:
        (tool,) = (await client.list_tools()).tools
        assert "clerk: The clerk" in tool.description
        assert set(tool.input_schema["properties"]) == {"task", "files", "after"}

        calls = [call("who"), call("read_file", path="a.txt"), call("write_file", path="b.txt", content="made")]
        script(mock, calls, echo, inputs=["a.txt"])
        done = await client.call_tool("ask_team", {"task": "Go", "files": ["a.txt"]}, progress_callback=progressed)
        assert all(said in done.content[0].text for said in ("'customer': '42'", "forty-two"))
        assert "clerk assign: Do it" in progress_seen
        assert (team.folder / "out/b.txt").read_text() == "made"
        await client.call_tool("ask_team", {"task": "More", "after": done.structured_content["task"]})
        assert "earlier-question: Go" in mock.seen("supervisor")[-1].task

        for name in ("../team.toml", "link", ".env"):
            refused = await client.call_tool("ask_team", {"task": "Go", "files": [name]})
            assert refused.is_error and "Only files under" in refused.content[0].text
        mock.on("supervisor", Http(400, {"error": {"message": "no such model"}}))
        failed = await client.call_tool("ask_team", {"task": "Go", "files": None, "after": None})
        assert failed.is_error and "no such model" in failed.content[0].text

        script(mock, gate := Gate())
        calling = asyncio.create_task(client.call_tool("ask_team", {"task": "Wait"}))
        await eventually(lambda: gate.reached)
        calling.cancel()
        await eventually(lambda: mock.requests[-1].dropped)


@pytest.mark.parametrize(
    "stop", [lambda server: server.stdin.close(), lambda server: server.send_signal(signal.SIGTERM)]
)
def test_stopping_the_mcp_server_cancels_its_tasks(team, mock, stop):
    script(mock, gate := Gate())
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([COMMAND, "mcp"], cwd=team.folder, env=team.env, **pipes) as server:
        for message in (
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": {"name": "ask_team", "arguments": {"task": "Wait"}}},
        ):
            print(json.dumps({"jsonrpc": "2.0"} | message), file=server.stdin, flush=True)
        wait_for(lambda: gate.reached)
        stop(server)
        assert server.wait(PATIENCE) == 0
    assert newest_status(team) == "cancelled"
