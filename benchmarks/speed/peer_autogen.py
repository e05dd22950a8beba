"""AutoGen AgentChat. Its agents hold state and AgentTool forbids parallel calls, so each run builds its own."""

import harness
import jobs
from autogen_agentchat.agents import AssistantAgent
from autogen_core.tools import FunctionTool
from autogen_ext.models.openai import OpenAIChatCompletionClient


async def build():
    abilities = dict.fromkeys(("function_calling", "json_output", "structured_output"), True)
    model = OpenAIChatCompletionClient(
        model=jobs.MODEL,
        http_client=harness.http_client(),
        model_info=abilities | {"vision": False, "family": "unknown"},
    )

    def as_tool(name):
        async def delegate(task: str) -> str:
            return (
                (await AssistantAgent(name, model, system_message=jobs.WORKERS[name]).run(task=task))
                .messages[-1]
                .content
            )

        return FunctionTool(delegate, jobs.ABOUT[name], name=name)

    tools = [as_tool(name) for name in jobs.WORKERS]

    async def run(text, task):
        supervisor = AssistantAgent(
            "supervisor", model, tools=tools, system_message=jobs.SUPERVISOR, max_tool_iterations=10
        )
        return (await supervisor.run(task=text)).messages[-1].content

    return run


harness.main(build)
