"""LangChain's agents on LangGraph, with subagents as tools. The variant `durable` checkpoints each step to SQLite."""

import harness
import jobs
from langchain.agents import create_agent
from langchain.tools import tool
from langchain_openai import ChatOpenAI


async def checkpointer():
    import aiosqlite
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    saver = AsyncSqliteSaver(await aiosqlite.connect("checkpoints.db"))
    await saver.setup()
    return saver


async def answer(agent, text, *config, **options):
    return (await agent.ainvoke({"messages": [{"role": "user", "content": text}]}, *config, **options))["messages"][
        -1
    ].content


async def build():
    model = ChatOpenAI(model=jobs.MODEL, use_responses_api=False, http_async_client=harness.http_client())
    saver = await checkpointer() if harness.cell.variant == "durable" else None

    def as_tool(name):
        agent = create_agent(model, system_prompt=jobs.WORKERS[name])

        @tool(name, description=jobs.ABOUT[name])
        async def delegate(task: str) -> str:
            return await answer(agent, task)

        return delegate

    supervisor = create_agent(model, [*map(as_tool, jobs.WORKERS)], system_prompt=jobs.SUPERVISOR, checkpointer=saver)

    async def run(text, task):
        if saver:
            return await answer(supervisor, text, {"configurable": {"thread_id": task}}, durability="sync")
        return await answer(supervisor, text)

    return run


harness.main(build)
