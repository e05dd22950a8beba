// The task list.

import { poll } from "./api.js";
import { composer } from "./composer.js";
import { arrowKeys, badge, cost, duration, empty, fill, h, number, plural, since, sync, tokens, when, word } from "./dom.js";

const STATUSES = ["", "open", "waiting", "done", "partial", "failed", "cancelled"];
const COLUMNS = ["Status", "Task", "Submitted", "Time", "Tokens", "Cost"];
const [PAGE, MOST] = [50, 5000];
const wanted = { q: "", status: "", limit: PAGE }; // kept while a task is open

export function tasksView(signal) {
  const search = h("input", {
    type: "search", value: wanted.q, placeholder: "Search tasks   /", "aria-label": "Search tasks", "aria-keyshortcuts": "/",
    oninput: () => change({ q: search.value }),
  });
  const [filters, rows] = [h("div.filters", { role: "group", "aria-label": "Status" }), h("div.tasks", { onkeydown: arrowKeys })];
  const [nothing, tally] = [h("div"), h("span")];
  const more = h("button", { hidden: true, onclick: () => change({ limit: Math.min(wanted.limit * 2, MOST) }) }, "Show more");
  const refresh = poll(signal, () => `/tasks?${new URLSearchParams(wanted)}`, show);
  const head = h("div.task.head", { "aria-hidden": "true" }, COLUMNS.map((name) => h("span", {}, name)));
  return h("div.narrow", {},
    h("h1.unseen", {}, "Tasks"), composer(), h("div.bar", {}, filters, search),
    h("div.card", {}, head, rows, nothing), h("p.tally", {}, tally, more));

  function change(to) {
    Object.assign(wanted, { limit: PAGE }, to);
    refresh();
  }

  function show({ tasks, matches, counts, complete }) {
    counts[""] = Object.values(counts).reduce((sum, n) => sum + n, 0);
    const offered = STATUSES.filter((status) => !status || counts[status] || status === wanted.status);
    sync(filters, offered.map((status) => [status, counts[status] ?? 0, status === wanted.status]), ([status]) => status, filter);
    const timed = tasks.map((task) => ({ ...task, time: duration(task.seconds ?? Math.ceil(since(task.submitted))) }));
    sync(rows, timed, (task) => task.task, row);
    const why = counts[""] || wanted.q ? ["Nothing matches", "Try other words, or another status."] : ["No tasks yet", "Give the team its first one above."];
    fill(nothing, complete && !matches && empty(...why));
    tally.textContent = (matches ? `${number(tasks.length)} of ${plural(matches, "task")}` : "") + (complete ? "" : " · reading older tasks…");
    more.hidden = tasks.length >= Math.min(matches, MOST);
  }

  function filter([status, count, chosen]) {
    return h("button", { "aria-pressed": String(chosen), onclick: () => change({ status }) }, word(status) || "all", h("small", {}, number(count)));
  }
}

function row(task) {
  const labels = Object.entries(task.labels).map(([key, value]) => h("span.label", {}, `${key}=${value}`));
  return h("a.task", { href: `#/tasks/${encodeURIComponent(task.task)}` },
    h("span", {}, badge(task.status)),
    h("span.what", {}, h("bdi", {}, task.instruction.slice(0, 300)), labels),
    [when(task.submitted), task.time, tokens(task.usage), cost(task.usage)].map((cell) => h("span", {}, cell || "–")));
}
