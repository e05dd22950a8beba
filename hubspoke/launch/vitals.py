"""What a replica knows of its own health."""

from msgspec import Struct

from hubspoke_agents.models.base import ModelClient, Prompt, TextSink
from hubspoke_bus.messages import Reply


class Counts(Struct):
    """Since the replica started."""

    model_calls: int = 0
    model_errors: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


class Vitals(Struct):
    role: str
    problems: list[str] = []
    counts: Counts | None = None  # None if the replica could not be asked
    replica: int = 0


class CountedModel:
    def __init__(self, model: ModelClient, counts: Counts) -> None:
        self._model, self._counts, self.label = model, counts, model.label

    async def complete(self, prompt: Prompt, sink: TextSink | None) -> Reply:
        counts = self._counts
        try:
            reply = await self._model.complete(prompt, sink)
        except Exception:
            counts.model_errors += 1
            raise
        counts.model_calls += reply.usage.model_calls
        counts.input_tokens += reply.usage.input_tokens
        counts.output_tokens += reply.usage.output_tokens
        return reply
