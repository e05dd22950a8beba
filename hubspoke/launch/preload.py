"""Imported by the fork server alone."""

import asyncio
import gc
import importlib

gc.disable()
for module in ("hubspoke.launch.replica", "hubspoke_agents.models.chat"):
    importlib.import_module(module)
importlib.import_module("anyio").run(asyncio.sleep, 0)  # loads what the SDK would on each replica's first call
gc.freeze()  # or each replica's collector would touch, and so copy, every page
gc.enable()
