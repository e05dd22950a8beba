"""The jobs, in words that every contender and the stub share. Markers in the text tell the stub what to do."""

MODEL = "gpt-4o-mini"
SUPERVISOR = "You supervise a team. Delegate the work to your workers, then answer the user from their results."
WORKERS = {
    "researcher": "You are a researcher. Gather the facts the task needs.",
    "analyst": "You are an analyst. Work out what the facts mean.",
    "writer": "You are a writer. Turn findings into clear prose.",
}
ABOUT = {name: f"Delegate a subtask to the {name}." for name in WORKERS}
DELEGATIONS = {"seq": 3, "fan": 8, "relay": 3, "long": 1}
PROSE = "Demand rose in the north while unit costs fell, so margins widened over the quarter. " * 240
RELAYED_CHARS = 20_000


def task_text(shape, task, steps=0):
    return f"[bench shape={shape} id={task} steps={steps}] Prepare the quarterly market review."


def result_text(shape, task, number):
    return f"[result id={task} k={number}] {PROSE}"[: RELAYED_CHARS if shape == "relay" else 1500]


def answer_text(shape, task):
    return result_text(shape, task, 2) if shape == "relay" else f"[final id={task}] {PROSE}"[:600]


def tick(number: int) -> str:
    """One step of a long assignment."""
    return f"{number}: {PROSE[:200]}"


def team_file(long=False):
    """Hubspoke's, with default settings but for the limits that a long assignment would pass."""
    lines = [f'model = "{MODEL}"', "[supervisor]", f'instructions = "{SUPERVISOR}"']
    for name, instructions in WORKERS.items():
        lines += [f"[workers.{name}]", f'description = "{ABOUT[name]}"', f'instructions = "{instructions}"']
        lines += ['tools = ["jobs:tick"]', "max_steps = 1000"] * long
    return "\n".join(lines + ["[budget]", "tokens = 100_000_000"] * long)
