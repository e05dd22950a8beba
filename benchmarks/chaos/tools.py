"""The team's tools. Each keeps its own record of every run, outside the bus."""

import asyncio
import json
import os
import random
import secrets
import time

from hubspoke import Context


async def look(ctx: Context) -> str:
    """Safe to repeat."""
    return await _run(ctx)


async def pay(ctx: Context) -> str:
    """Has a side effect."""
    return await _run(ctx)


async def _run(ctx: Context) -> str:
    receipt = secrets.token_hex(8)
    with open("ledger", "a") as ledger:
        ledger.write(json.dumps([ctx.idempotency_key, time.time(), os.environ["OPENAI_API_KEY"], receipt]) + "\n")
    await asyncio.sleep(random.Random(ctx.idempotency_key).uniform(0, 0.1))
    return receipt
