"""A supervisor and its workers: LLM agents as separate processes that talk only through NATS."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hubspoke.client import Client as Client
    from hubspoke.python.api import Event as Event
    from hubspoke.results import Result as Result
    from hubspoke.session import connect as connect
    from hubspoke.team import Budget as Budget
    from hubspoke.team import Team as Team
    from hubspoke.teamfile import load_team as load_team
    from hubspoke_agents.models.base import Model as Model
    from hubspoke_agents.models.base import Price as Price
    from hubspoke_agents.roles import McpServer as McpServer
    from hubspoke_agents.roles import Supervisor as Supervisor
    from hubspoke_agents.roles import Worker as Worker
    from hubspoke_agents.tools.base import Context as Context
    from hubspoke_agents.worker_rules import Findings as Findings
    from hubspoke_bus.errors import ConfigError as ConfigError
    from hubspoke_bus.errors import HubspokeError as HubspokeError
    from hubspoke_bus.messages import Approval as Approval

# Each name loads when it is first used, so that the command line starts quickly.
_HOMES = {
    "hubspoke.python.api": ["Event"],
    "hubspoke.client": ["Client"],
    "hubspoke.results": ["Result"],
    "hubspoke.session": ["connect"],
    "hubspoke.team": ["Budget", "Team"],
    "hubspoke.teamfile": ["load_team"],
    "hubspoke_agents.models.base": ["Model", "Price"],
    "hubspoke_agents.roles": ["McpServer", "Supervisor", "Worker"],
    "hubspoke_agents.tools.base": ["Context"],
    "hubspoke_agents.worker_rules": ["Findings"],
    "hubspoke_bus.errors": ["ConfigError", "HubspokeError"],
    "hubspoke_bus.messages": ["Approval"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'hubspoke' has no attribute {name!r}")
