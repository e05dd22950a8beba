"""The chart of the performance page."""

from matplotlib.figure import Figure

NAMES = {
    "hubspoke": "Hubspoke (stores every step)",
    "autogen": "AutoGen",
    "openai-agents": "OpenAI Agents SDK",
    "langgraph": "LangGraph",
    "langgraph-durable": "LangGraph with checkpoints",
}
TITLES = {"seq64": "Three delegations in turn", "fan64": "Eight delegations at once"}


def draw(table, path):
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    for axes, (cell, title) in zip(figure.subplots(1, 2, sharey=True), TITLES.items(), strict=True):
        shown = [name for name in reversed(NAMES) if name in table[cell]]
        colours = ["#2563eb" if name == "hubspoke" else "#a8b0bd" for name in shown]
        bars = axes.barh(
            [NAMES[name] for name in shown], [table[cell][name]["tasks_per_s"] for name in shown], color=colours
        )
        axes.bar_label(bars, fmt="%.0f", padding=3)
        axes.set_title(f"{title}: tasks a second", loc="left", fontsize=10)
        axes.set_xticks([])
        axes.margins(x=0.12)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.savefig(path, dpi=130)
