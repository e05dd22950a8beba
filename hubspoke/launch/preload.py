"""Imported by the fork server alone."""

import gc
import importlib

gc.disable()
for module in ("hubspoke.launch.replica", "hubspoke_agents.models.chat"):
    importlib.import_module(module)
gc.freeze()  # or each replica's collector would touch, and so copy, every page
gc.enable()
