"""A task's tree as spans in OpenTelemetry's GenAI conventions. Needs the `otel` extra."""

import hashlib
import os
import sys
from datetime import datetime
from typing import Any

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context

from hubspoke.audit import transcript
from hubspoke.audit.transcript import Action, Round
from hubspoke.tree import Node, Tree
from hubspoke_agents.models.base import Prompt
from hubspoke_bus.messages import Reply, Setup, encode
from hubspoke_bus.store import Store

Attributes = dict[str, Any]

PROVIDER = "openai"  # the conventions' name for the API that is spoken, whoever serves it
QUEUED_SPANS = 100_000  # a task's spans come all at once, and the default queue would drop a large one's


class Ids(IdGenerator):
    """Derived from where a span stands, so that a task has the same ids whoever exports it."""

    task = place = ""

    def generate_trace_id(self) -> int:
        return int.from_bytes(hashlib.sha256(self.task.encode()).digest()[:16])

    def generate_span_id(self) -> int:
        return int.from_bytes(hashlib.sha256(f"{self.task} {self.place}".encode()).digest()[:8])


class Spans:
    def __init__(self, exporters: set[str], content: bool) -> None:
        self._content, self._ids, self._setups = content, Ids(), transcript.Setups()
        resource = Resource.create({"service.name": "hubspoke"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        queue = None if os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") else QUEUED_SPANS
        for name in exporters:
            exporter = OTLPSpanExporter() if name == "otlp" else ConsoleSpanExporter(out=sys.stderr)
            self._provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=queue))
        self._tracer = self._provider.get_tracer("hubspoke")

    async def add(self, store: Store, tree: Tree) -> None:
        self._ids.task = f"{tree.task} {tree.root.started}"  # two homes may use one task id
        await self._agent(store, tree, tree.root, Context())

    def close(self) -> None:
        """Sends what is left."""
        self._provider.shutdown()

    async def _agent(self, store: Store, tree: Tree, node: Node, parent: Context) -> None:
        if not (node.started and (ended := node.ended or tree.root.ended)):
            return
        shared = {"gen_ai.agent.name": node.role, "gen_ai.conversation.id": tree.task, "gen_ai.provider.name": PROVIDER}
        own = self._span(parent, "invoke_agent", node.role, node.path, node.started, ended, shared | self._work(node))
        for turn in transcript.rounds(node):
            if transcript.asks_model(turn):
                setup = await self._setups.of(store, node.role, turn.reply)
                facts = shared | _chat(turn.reply, setup)
                if self._content:
                    facts |= _conversation(transcript.prompt(tree, node, turn, setup), turn)
                model = facts["gen_ai.request.model"]
                self._span(own, "chat", model, f"{node.path} {turn.number}", turn.started, turn.ended, facts)
            for made in (action for action in turn.actions if not (action.call.role or action.call.refusal)):
                facts, place = shared | self._tool(made), f"{node.path} {made.slot}"
                self._span(own, "execute_tool", made.call.name, place, made.started, made.ended or ended, facts)
        for child in node.children:
            await self._agent(store, tree, child, own)

    def _work(self, node: Node) -> Attributes:
        asked, report = node.assignment, node.report
        facts = {"hubspoke.path": node.path, "hubspoke.status": node.status}
        facts |= {f"hubspoke.label.{key}": value for key, value in (asked.labels if asked else {}).items()}
        if self._content and asked and report:
            facts["gen_ai.input.messages"] = _json([_said("user", asked.instruction)])
            facts["gen_ai.output.messages"] = _json([_said("assistant", report.output) | {"finish_reason": "stop"}])
        if report and report.status == "failed":
            facts["error.type"] = report.cause or "error"
        return facts

    def _tool(self, action: Action) -> Attributes:
        call, outcome = action.call, action.outcome
        facts = {"gen_ai.tool.name": call.name, "gen_ai.tool.call.id": call.id, "gen_ai.tool.type": "function"}
        if not outcome or outcome.failed:
            facts["error.type"] = "tool_error" if outcome and not outcome.unknown else "outcome_unknown"
        if self._content and outcome:
            facts |= {"gen_ai.tool.call.arguments": call.arguments, "gen_ai.tool.call.result": outcome.text}
        return facts

    def _span(
        self, parent: Context, operation: str, name: str, place: str, start: datetime, end: datetime, facts: Attributes
    ) -> Context:
        self._ids.place = place
        kind = SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL
        attributes = {"gen_ai.operation.name": operation} | facts
        span = self._tracer.start_span(
            f"{operation} {name}".strip(), parent, kind, attributes, start_time=_nanos(start)
        )
        if "error.type" in facts:
            span.set_status(StatusCode.ERROR)  # with no description: a reason may quote a prompt
        span.end(_nanos(max(start, end)))
        return set_span_in_context(span, parent)


def _chat(reply: Reply, setup: Setup) -> Attributes:
    """Only these spans carry usage, so that a sum over a trace counts each call once."""
    usage = reply.usage
    return {
        "gen_ai.request.model": setup.model.partition(" at ")[0],
        "gen_ai.response.finish_reasons": [_finish_reason(reply)],
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
    } | ({} if usage.cost_usd is None else {"hubspoke.cost_usd": usage.cost_usd})


def _conversation(prompt: Prompt, turn: Round) -> Attributes:
    messages = [_said("user", prompt.task)]
    for exchange in prompt.exchanges:
        answers = zip(exchange.reply.calls, exchange.results, strict=False)
        parts = [{"type": "tool_call_response", "id": call.id, "response": result} for call, result in answers]
        messages.append(_replied(exchange.reply))
        messages.append({"role": "tool", "parts": parts} if parts else _said("user", exchange.results[0]))
    return {
        "gen_ai.system_instructions": _json([{"type": "text", "content": prompt.system}]),
        "gen_ai.input.messages": _json(messages),
        "gen_ai.output.messages": _json([_replied(turn.reply) | {"finish_reason": _finish_reason(turn.reply)}]),
    }


def _said(role: str, text: str) -> Attributes:
    return {"role": role, "parts": [{"type": "text", "content": text}] if text else []}


def _replied(reply: Reply) -> Attributes:
    message = _said("assistant", reply.text)
    message["parts"] += [
        {"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments} for c in reply.calls
    ]
    return message


def _finish_reason(reply: Reply) -> str:
    return "length" if reply.cut_off else "tool_call" if reply.calls else "stop"


def _json(value: object) -> str:
    return encode(value).decode()


def _nanos(time: datetime) -> int:
    return round(time.timestamp() * 1e6) * 1000
