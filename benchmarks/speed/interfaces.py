"""Times features through each interface, on a running team, at a small and a large size. Prints the median seconds."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import jobs
from compare import bench_folder
from openai import OpenAI

import hubspoke

COMMAND = str(Path(sys.executable).with_name("hubspoke"))
TASK = jobs.task_text("seq", "1")
SCRIPT = """
[[supervisor]]
calls = [{ name = "lead", arguments = { instruction = "Pass it on", inputs = ["data.bin"] } }]
[[supervisor]]
calls = [{ name = "finish", arguments = { forward = "lead-1" } }]
[[lead]]
calls = [{ name = "copier", arguments = { instruction = "Copy it", inputs = ["data.bin"] } }]
[[lead]]
calls = [{ name = "finish", arguments = { forward = "copier-1" } }]
"""


def copy(ctx: hubspoke.Context, text: str) -> str:
    (ctx.folder / "copy.bin").write_bytes((ctx.folder / "data.bin").read_bytes())
    return "copied"


def timed(name, work, times=7):
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    print(f"{name:52}{statistics.median(seconds):8.3f}", flush=True)


def cli(*arguments):
    return subprocess.run([COMMAND, *arguments], check=True, capture_output=True, text=True).stdout.strip()


def commands():
    timed('python -c "import openai"', lambda: subprocess.run([sys.executable, "-c", "import openai"], check=True))
    task = cli("submit", TASK)
    for arguments in (["--help"], ["submit", TASK], ["result", task], ["run", TASK], ["show", task], ["tasks"]):
        timed(f"hubspoke {arguments[0]}", lambda arguments=arguments: cli(*arguments))
    for rows in (100, 1000):
        Path(f"{rows}.txt").write_text("\n".join(jobs.task_text("seq", f"{rows}x{row}") for row in range(rows)))
        timed(f"hubspoke batch, {rows:,} rows", lambda rows=rows: cli("batch", f"{rows}.txt"), times=1)


def python_and_http(team, url):
    relay, chat = jobs.task_text("relay", "1"), OpenAI(base_url=url, api_key="token").chat.completions.create

    def ask(text, earlier=0, stream=False):
        history = [{"role": role, "content": jobs.PROSE[:1000]} for role in ("user", "assistant")] * (earlier // 2)
        answer = chat(model="hubspoke", messages=[*history, {"role": "user", "content": text}], stream=stream)
        return list(answer) if stream else answer

    with team:
        timed("team.run", lambda: team.run(TASK))
        timed("team.stream", lambda: list(team.stream(TASK)))
        timed("team.run, 20 kB relayed", lambda: team.run(relay))
        timed("team.stream, 20 kB relayed", lambda: list(team.stream(relay)))
    timed("HTTP", lambda: ask(TASK))
    timed("HTTP, streamed", lambda: ask(TASK, stream=True))
    for earlier in (20, 200):
        timed(f"HTTP, after {earlier} messages", lambda earlier=earlier: ask(TASK, earlier))


def files_through_a_lead():
    Path("script.toml").write_text(SCRIPT)
    workers = [hubspoke.Worker("lead", "Leads", workers=["copier"]), hubspoke.Worker("copier", "Copies", function=copy)]
    with hubspoke.Team(model=hubspoke.Model(script="script.toml"), workers=workers, home="files") as team:
        for megabytes in (1, 10, 100):
            files = [("data.bin", os.urandom(megabytes << 20))]
            timed(
                f"a file of {megabytes} MB down through a lead and back",
                lambda files=files: team.run("Go", files=files),
                3,
            )


def main():
    with bench_folder() as (folder, env):
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(env, HUBSPOKE_WEB_TOKEN="token")
        Path("team.toml").write_text(jobs.team_file())
        with subprocess.Popen([COMMAND, "web", "--port", "0"], stdout=subprocess.PIPE, text=True) as web:
            try:
                url = web.stdout.readline().split()[1].partition("/?")[0]
                commands()
                python_and_http(hubspoke.load_team("team.toml"), f"{url}/v1")
            finally:
                web.terminate()
        files_through_a_lead()


if __name__ == "__main__":
    main()
