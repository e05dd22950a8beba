"""The OpenAI Agents SDK, with agents as tools. The variant `wired` makes the writer's text the answer in code."""

import harness
import jobs
from openai import AsyncOpenAI

from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled


async def build():
    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel(jobs.MODEL, AsyncOpenAI(http_client=harness.http_client()))
    tools = [
        Agent(name, instructions=text, model=model).as_tool(name, jobs.ABOUT[name])
        for name, text in jobs.WORKERS.items()
    ]
    ending = {"stop_at_tool_names": ["writer"]} if harness.cell.variant == "wired" else "run_llm_again"
    supervisor = Agent("supervisor", instructions=jobs.SUPERVISOR, model=model, tools=tools, tool_use_behavior=ending)

    async def run(text, task):
        return (await Runner.run(supervisor, text)).final_output

    return run


harness.main(build)
