// One task: what waits, its answer, its timeline, and the step that is open.

import { act, api, poll } from "./api.js";
import { approvalList } from "./approvals.js";
import { composer } from "./composer.js";
import { arrowKeys, badge, cost, duration, empty, facts, fill, h, number, since, sync, tokens, when } from "./dom.js";
import { filesOf } from "./files.js";

const KINDS = { assign: "Assignment", report: "Report", model: "Model reply", tool: "Tool call", person: "Person", notice: "Notice" };
const YOU = "you";

export function taskView(signal, task) {
  const [title, figures, answer, lanes] = [h("h1", { dir: "auto" }), h("div.figures"), h("div.outcome"), h("div.lanes")];
  const rows = h("div.rows", { onkeydown: arrowKeys });
  const chart = h("div.chart", {}, lanes, rows);
  const detail = h("aside.card.detail", { "aria-label": "Step", hidden: true });
  const cancel = h("button.danger", { hidden: true, onclick: stop }, "Cancel task");
  const head = h("div.heading", {}, h("a", { href: "#/" }, "← Tasks"), title, h("div.bar", {}, figures, cancel), h("p", { role: "alert" }));
  const body = h("div.split", { hidden: true }, h("section.card.timeline", { "aria-label": "Timeline" }, chart), h("div.side", {}, detail, answer));
  const view = h("div.wide", {}, head, approvalList(signal, task), body);
  let opened = null;
  poll(signal, () => `/tasks/${task}`, show, (error) => body.hidden && fill(figures, error.message), 400);
  addEventListener("keydown", (event) => event.key === "Escape" && open(null), { signal });
  return view;

  function stop() {
    if (confirm("Cancel this task and all the work below it?")) act(head, () => api(`/tasks/${task}/cancel`, {}));
  }

  function show(found) {
    const { usage, status, submitted, ended } = found;
    if (body.hidden) title.textContent = found.instruction || task;
    [body.hidden, cancel.hidden] = [false, Boolean(ended)];
    const time = duration(ended ? since(submitted, ended) : Math.ceil(since(submitted)));
    const spent = [["Time", time], ["Model calls", number(usage.model_calls)], ["Tokens", tokens(usage)], ["Cost", cost(usage)]];
    sync(figures, [["status", status], ["id"], ["spent", spent]], ([key]) => key, ([key]) =>
      key === "status" ? badge(status) : facts(key === "id" ? [["Task", h("code", {}, task)], ["Submitted", when(submitted)]] : spent));
    chart.style.setProperty("--lanes", found.lanes.length);
    sync(lanes, found.lanes.map((name, at) => [name, at]), ([name]) => name, ([name, at]) => h("span", { vars: { at }, title: name }, name || YOU));
    sync(rows, laidOut(found), (row) => row.key, drawRow);
    const current = found.rows.find((row) => row.key === opened?.key);
    if (current && current.time + current.status !== opened.time + opened.status) open(current);
    sync(answer, [ended], String, () => (ended ? answerCard(task) : h("div.card", {}, empty("No answer yet", "Choose any step to see its prompt, reply and cost."))));
    return !ended || since(ended) < 5; // a cancelled worker may report just after its boss
  }

  function drawRow(row) {
    const arrow = row.to !== undefined, figure = [tokens(row.usage) && `${tokens(row.usage)} tok`, row.seconds >= 0.05 && duration(row.seconds)];
    const attributes = {
      class: [arrow && "arrow", row.end < row.at && "left", row.flipped && "flipped"].filter(Boolean).join(" "),
      "data-kind": row.kind, "data-status": row.status,
      "aria-pressed": String(row.key === opened?.key), onclick: () => open(row.key === opened?.key ? null : row),
      "aria-label": `${KINDS[row.kind]}, ${row.lane || YOU}${arrow ? ` to ${row.to || YOU}` : ""}: ${row.title} ${row.text ?? ""}`,
      vars: { at: Math.min(row.at, row.end), span: Math.abs(row.at - row.end) },
    };
    return h("button.row", attributes,
      h("time", {}, row.offset), row.busy.map((at) => h("i.busy", { vars: { at } })), arrow && h("i.line"),
      h("span.step", {}, h("b", {}, row.title), h("bdi", {}, plain(row.text)), !arrow && h("small", {}, figure.filter(Boolean).join(" · "))));
  }

  async function open(row) {
    opened = row;
    for (const element of rows.children) element.ariaPressed = String(element.key === row?.key);
    if (!row) return (detail.hidden = true);
    const close = h("button.quiet", { "aria-label": "Close", onclick: () => open(null) }, "×");
    const where = row.to === undefined ? row.lane : `${row.lane || YOU} → ${row.to || YOU}`;
    const content = await api(`/tasks/${task}/step?${new URLSearchParams({ key: row.key })}`)
      .then((step) => stepContent(task, row, step), (error) => h("p", { role: "alert" }, error.message));
    if (opened !== row) return;
    fill(detail, h("div.bar", {}, h("h2", {}, KINDS[row.kind], h("small", {}, where)), close), content).hidden = false;
    detail.parentElement.scrollTop = 0;
  }
}

const plain = (text = "") => text.replace(/^#+ /, "").replace(/(^|\s)\*\*(\S.*?)\*\*/g, "$1$2");

// Gives each row its lanes by number, and the lanes that have an assignment open at that time.
function laidOut({ rows, lanes, submitted }) {
  const open = new Map();
  return rows.map((row) => {
    const [at, end] = [lanes.indexOf(row.lane), lanes.indexOf(row.to ?? row.lane)];
    if (row.until) open.set(row.until, end);
    const busy = [...new Set(open.values())];
    open.delete(row.key);
    const flipped = Math.min(at, end) > 0.6 * (lanes.length - 1); // its text has more room on the left
    return { ...row, at, end, busy, flipped, offset: duration(since(submitted, row.time)) };
  });
}

function stepContent(task, { key, kind, title, usage, seconds, time }, { model, sections, files }) {
  const counted = usage?.model_calls ? [["Tokens in", number(usage.input_tokens)], ["Tokens out", number(usage.output_tokens)]] : [];
  return [
    facts([["At", new Date(time).toLocaleTimeString()], ["Took", duration(seconds)], ...counted, ["Cost", cost(usage)], ["Model", model], ["Tool", kind === "tool" && title]]),
    sections.map((section) => h("details", { open: !section.folded }, h("summary", {}, section.title), h("pre", {}, section.text))),
    filesOf(task, key).list(files),
  ];
}

function answerCard(task) {
  const card = h("section.card.answer", { "aria-label": "Answer" });
  api(`/tasks/${task}/answer`).then(({ text, elements, reason, sources, files }) => {
    const [shelf, shown] = [filesOf(task, ".report"), new Set()];
    const build = (element) => {
      if (typeof element === "string") return element;
      const [tag, attributes, children] = element, inside = children.map(build);
      if (tag !== "picture" && tag !== "file") return h(tag, attributes, inside);
      const file = files.find(({ name }) => name === attributes.name);
      if (tag === "picture") shown.add(file);
      return (tag === "picture" && shelf.picture(file)) || shelf.download(file, inside);
    };
    const copy = h("button.quiet", { onclick: () => navigator.clipboard.writeText(text).then(() => (copy.textContent = "Copied")) }, "Copy");
    fill(card,
      h("div.bar", {}, h("h2", {}, text ? "Answer" : "No answer"), text && copy), reason && h("p.reason", {}, reason),
      h("div.markdown", {}, elements.map(build)), shelf.list(files, shown),
      sources.length > 0 && h("p.sources", {}, `Sources: ${sources.join("; ")}`));
  }, (error) => fill(card, h("p", { role: "alert" }, error.message)));
  return h("div", {}, card, composer(task));
}
