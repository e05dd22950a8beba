"""Model clients. Whatever a server sends, the loop gets a `Reply` or a `ModelError`."""

from hubspoke_agents.models.base import Model, ModelClient


def open_model(model: Model, role: str) -> ModelClient:
    if model.script:
        from hubspoke_agents.models.scripted import ScriptedModel

        return ScriptedModel(model, role)
    from hubspoke_agents.models.chat import ChatModel

    return ChatModel(model, role)
