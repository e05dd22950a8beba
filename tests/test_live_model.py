"""Whole tasks on a real model. They run when HUBSPOKE_TEST_URL and HUBSPOKE_TEST_MODEL name one.

They check the plumbing and not the model's wit: calls are made, results go back, and an answer comes.
"""

import asyncio
import os

import pytest

from hubspoke_bus.messages import Reply
from hubspoke_bus.tap import LiveText

URL, MODEL = os.environ.get("HUBSPOKE_TEST_URL"), os.environ.get("HUBSPOKE_TEST_MODEL")
PLAIN_MODEL = os.environ.get("HUBSPOKE_TEST_PLAIN_MODEL")  # one that refuses tools
TASK = 'Call geographer with the instruction "Name the capital of France".'
ATLAS = '''
def get_capital(country: str) -> str:
    """Get the capital of a country."""
    return "Paris"
'''
SECONDS = 900
WAYS = {
    "native": {"name": MODEL, "tool_mode": "native"},
    "json": {"name": PLAIN_MODEL} if PLAIN_MODEL else {"name": MODEL, "tool_mode": "json"},
    "streamed": {"name": MODEL},
    "responses": {"name": MODEL, "api": "responses"},
}

pytestmark = [
    pytest.mark.skipif(not (URL and MODEL), reason="set HUBSPOKE_TEST_URL and HUBSPOKE_TEST_MODEL"),
    pytest.mark.timeout(SECONDS + 60),
]


@pytest.mark.parametrize("way", WAYS)
async def test_a_whole_task_runs_on_a_real_model(stage, way):
    key = {"api_key_env": "LIVE_KEY"} if os.environ.get("HUBSPOKE_TEST_KEY") else {}
    params = {"temperature": 0, "max_tokens": 200} if not key else {}
    role = {"model": "live", "max_steps": 2, "timeout_seconds": SECONDS}
    stage.write("atlas.py", ATLAS)
    stage.team(
        {
            "geographer": role
            | {"description": "Answers questions about capitals and countries", "tools": ["atlas:get_capital"]}
        },
        role | {"instructions": 'Call geographer with {"instruction": "the question"}. Then call finish.'},
        takeover_seconds=60,
        models={"live": {"base_url": URL, "params": params, **key, **WAYS[way]}},
    )
    stage.up(env={"LIVE_KEY": os.environ.get("HUBSPOKE_TEST_KEY", "")})
    async with stage.connect() as client, asyncio.timeout(SECONDS):
        task = await client.submit(TASK, watch=way == "streamed")
        events = [event async for event in client.events(task, text=way == "streamed")]
        result = await client.result(task)
    assert result.status != "failed", result.reason
    assert "Paris" in result.answer
    assert "Paris" in result.reports[0].output
    replies = [event.message for event in events if isinstance(event.message, Reply)]
    assert any(call.role == "geographer" for reply in replies for call in reply.calls)
    assert not result.usage.estimated
    assert any(isinstance(event, LiveText) for event in events) == (way == "streamed")
