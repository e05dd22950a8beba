"""Users' functions as tools."""

import asyncio
import datetime
import functools
import sys
import threading
from dataclasses import dataclass
from typing import Literal

import pydantic
import pytest

from hubspoke import Context
from hubspoke_bus.errors import ConfigError
from stage import eventually
from toolbench import Bench


@dataclass
class Line:
    item: str
    count: int = 1


class Address(pydantic.BaseModel):
    city: str


def order(
    ctx: Context, lines: list[Line], to: Address, day: datetime.date, speed: Literal["slow", "fast"] = "slow"
) -> dict:
    """Place an order.

    Args:
        day: When to send it
    """
    return {"for": ctx["customer"], "count": lines[0].count, "to": to, "weekday": day.weekday(), "speed": speed}


ORDER = {"lines": [{"item": "tea", "count": "2"}], "to": {"city": "Oslo"}, "day": "2024-01-02"}


async def bench_of(root, *tools, **keys):
    return await Bench(root, tools=list(tools), **keys).open()


async def test_the_schema_comes_from_the_signature_and_hides_the_context(tmp_path):
    spec = (await bench_of(tmp_path, order)).tools["order"].spec
    properties = spec.parameters["properties"]
    assert (spec.description, spec.parameters["required"]) == ("Place an order.", ["lines", "to", "day"])
    assert list(properties) == ["lines", "to", "day", "speed"]
    assert properties["day"]["description"] == "When to send it"
    assert properties["to"]["properties"] == {"city": {"type": "string"}}


async def test_arguments_arrive_as_their_types_and_null_means_left_out(tmp_path):
    answer = await (await bench_of(tmp_path, order))("order", **ORDER, speed=None)
    assert answer == '{"for":42,"count":2,"to":{"city":"Oslo"},"weekday":1,"speed":"slow"}'


@pytest.mark.parametrize("wrong", [{"ctx": {"customer": 1}}, {"speed": "warp"}, {"day": None}, {"to": {}}])
async def test_wrong_arguments_go_back_to_the_model(tmp_path, wrong):
    answer = await (await bench_of(tmp_path, order))("order", **ORDER | wrong)
    assert answer.startswith("Error: Invalid arguments")


async def test_a_default_is_not_shown_and_null_reaches_a_parameter_that_takes_it(tmp_path):
    def look(token: str | None = "hunter2"):
        return [token]

    bench = await bench_of(tmp_path, look)
    assert "hunter2" not in str(bench.tools["look"].spec)
    assert [await bench("look"), await bench("look", token=None)] == ['["hunter2"]', "[null]"]


async def test_only_listed_functions_are_repeatable(tmp_path):
    def look(): ...

    bench = await bench_of(tmp_path, order, look, repeatable=["look"])
    assert [tool.repeatable for tool in bench.tools.values()] == [False, True]


async def test_blocking_code_leaves_the_loop_free_even_in_an_async_function(tmp_path):
    released = threading.Event()

    def plain():
        return released.wait(10)

    async def careless():
        return released.wait(10)

    bench = await bench_of(tmp_path, plain, careless)
    asyncio.get_running_loop().call_later(0.05, released.set)
    assert await asyncio.gather(bench("plain"), bench("careless")) == ["true", "true"]


async def test_cancelling_reaches_an_async_function(tmp_path):
    seen = []

    async def slow():
        try:
            seen.append("began")
            await asyncio.sleep(100)
        finally:
            seen.append("ended")

    running = asyncio.create_task((await bench_of(tmp_path, slow))("slow"))
    await eventually(lambda: seen)
    running.cancel()
    await eventually(lambda: seen == ["began", "ended"], 10)


async def test_generators_and_decorated_functions_give_their_values(tmp_path):
    def plain():
        yield from (1, 2)

    async def streamed():
        yield 3

    async def inner(n: int):
        return n

    bench = await bench_of(tmp_path, plain, streamed, functools.wraps(inner)(lambda **given: inner(**given)))
    assert [await bench("plain"), await bench("streamed"), await bench("inner", n=4)] == ["[1,2]", "[3]", "4"]


async def test_exiting_is_an_ordinary_error(tmp_path):
    def plain():
        sys.exit(1)

    async def awaited():
        sys.exit(1)

    bench = await bench_of(tmp_path, plain, awaited)
    for name in bench.tools:
        with pytest.raises(RuntimeError, match="SystemExit"):
            await bench(name)


async def test_a_function_that_a_model_cannot_call_is_an_error(tmp_path):
    def spread(*names): ...

    def opaque(lock: threading.Thread): ...

    for tool, told in {spread: "named ones", opaque: "JSON cannot carry", "no_module:f": "Cannot load"}.items():
        with pytest.raises(ConfigError, match=told):
            await bench_of(tmp_path, tool)
