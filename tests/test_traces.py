"""Traces reach a real OTLP receiver: one for each task, with the right parents."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from hubspoke.audit.traces import chosen_exporters
from hubspoke_bus.errors import ConfigError
from mock_model import call, echo
from stage import eventually


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(body := self.rfile.read(int(self.headers["Content-Length"])))
            for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
                server.resource = attributes(batch.resource)
                server.spans += [span for scope in batch.scope_spans for span in scope.spans]
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans, server.bodies = [], []
        server.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def nested(stage, mock):
    stage.write("mytools.py", "def look(what: str) -> str:\n    return {'secret-key': 'secret-value'}[what]\n")
    stage.team({"lead": {"workers": ["clerk"]}, "clerk": {"tools": ["mytools:look"]}})
    mock.on("supervisor", call("lead", instruction="secret-order", id="secret-id"), echo)
    mock.on("lead", call("clerk", instruction="secret-errand"), echo)
    mock.on("clerk", call("look", what="secret-typo"), call("look", what="secret-key"), echo)
    return stage


def attributes(holder):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in holder.attributes}


def test_a_single_run_sends_one_trace_with_the_right_parents_and_no_content(nested, receiver):
    result = nested.json("run", "secret-task", "--context", "who=secret-context", env=receiver.env)

    spans = {span.span_id: span for span in receiver.spans}
    parents = sorted((spans[s.parent_span_id].name if s.parent_span_id else "", s.name) for s in receiver.spans)
    assert parents == [
        ("", "invoke_agent supervisor"),
        *[("invoke_agent clerk", "chat clerk")] * 3,
        *[("invoke_agent clerk", "execute_tool look")] * 2,
        *[("invoke_agent lead", "chat lead")] * 2,
        ("invoke_agent lead", "invoke_agent clerk"),
        *[("invoke_agent supervisor", "chat supervisor")] * 2,
        ("invoke_agent supervisor", "invoke_agent lead"),
    ]
    assert len(spans) == len(parents) and len({span.trace_id for span in receiver.spans}) == 1
    for span in receiver.spans:
        parent = spans.get(span.parent_span_id, span)
        assert parent.start_time_unix_nano <= span.start_time_unix_nano <= span.end_time_unix_nano
        assert span.end_time_unix_nano <= parent.end_time_unix_nano
    facts = [attributes(span) for span in receiver.spans]
    assert sum(one.get("gen_ai.usage.input_tokens", 0) for one in facts) == result["usage"]["input_tokens"]
    assert {one["gen_ai.conversation.id"] for one in facts} == {result["task"]}
    assert {one["gen_ai.provider.name"] for one in facts} == {"openai"}
    assert [span.name for span in receiver.spans if span.status.code == 2] == ["execute_tool look"]
    assert receiver.resource["service.name"] == "hubspoke"
    assert b"secret" not in b"".join(receiver.bodies)


async def test_a_running_team_sends_each_task_once_with_prompts_if_asked(nested, receiver, mock):
    asked = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY", "OTEL_SERVICE_NAME": "shop"}
    team = nested.up(env=receiver.env | asked | {"OTEL_BSP_SCHEDULE_DELAY": "20"})
    await nested.run()
    await eventually(lambda: len(receiver.spans) == 12)
    await nested.run()
    team.terminate()
    team.wait()

    assert len({span.span_id for span in receiver.spans}) == len(receiver.spans) == 24
    assert len({span.trace_id for span in receiver.spans}) == 2
    assert receiver.resource["service.name"] == "shop"
    last = attributes([span for span in receiver.spans if span.name == "chat supervisor"][-1])
    sent = mock.seen("supervisor")[-1]
    assert json.loads(last["gen_ai.system_instructions"])[0]["content"] == sent.messages[0]["content"]
    assert [part["response"] for part in json.loads(last["gen_ai.input.messages"])[-1]["parts"]] == sent.results


@pytest.mark.parametrize(
    ("settings", "chosen"),
    [
        ({"SERVICE_NAME": "shop"}, set()),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "set"}, {"otlp"}),
        ({"TRACES_EXPORTER": "otlp, console"}, {"otlp", "console"}),
        ({"EXPORTER_OTLP_ENDPOINT": "set", "TRACES_EXPORTER": "none"}, set()),
        ({"EXPORTER_OTLP_ENDPOINT": "set", "SDK_DISABLED": "TRUE"}, set()),
        ({"TRACES_EXPORTER": "zipkin"}, None),
        ({"EXPORTER_OTLP_ENDPOINT": "set", "EXPORTER_OTLP_PROTOCOL": "grpc"}, None),
    ],
)
def test_the_standard_variables_decide(monkeypatch, settings, chosen):
    monkeypatch.setattr(os, "environ", {f"OTEL_{name}": value for name, value in settings.items()})
    if chosen is None:
        with pytest.raises(ConfigError):
            chosen_exporters()
    else:
        assert chosen_exporters() == chosen


def test_nothing_is_loaded_or_connected_when_traces_are_off():
    code = """
import asyncio, sys
from hubspoke.audit.traces import exporting_traces
async def main():
    async with exporting_traces(None):
        assert not [name for name in sys.modules if name.startswith("opentelemetry")]
asyncio.run(main())
"""
    subprocess.run([sys.executable, "-c", code], env={}, check=True)
