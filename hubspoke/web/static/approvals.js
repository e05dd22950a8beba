// The calls that wait for a person.

import { act, api, events, latest } from "./api.js";
import { empty, h, sync } from "./dom.js";

export function approvalsView(signal) {
  const none = empty("Nothing waits for you", "A call appears here when its tool is listed in a worker's “approve”.");
  return h("div.narrow", {}, h("h1", {}, "Approvals"), approvalList(signal, null, h("div.card", {}, none)));
}

// Those of one task, or of all.
export function approvalList(signal, task, otherwise) {
  const list = h("div.approvals");
  function show() {
    const approvals = latest.approvals.filter((approval) => !task || approval.task === task);
    sync(list, approvals, (approval) => approval.id, (approval) => card(approval, !task));
    if (otherwise) otherwise.hidden = !latest.known || approvals.length > 0;
  }
  events.addEventListener("status", show, { signal });
  show();
  return [list, otherwise];
}

function card({ id, task, role, tool, arguments: given, context }, linked) {
  const note = h("input", { placeholder: "Add a note. If you deny, the model reads it.", "aria-label": "Note" });
  // The second half of a double click may land on the card that moved up.
  const decide = (decision) => (event) => event.detail > 1 || act(element, async () => {
    await api("/approvals", { id, decision, note: note.value });
    element.inert = true;
  });
  const element = h("section.card.approval", { "aria-label": `${role} asks to call ${tool}` },
    h("div.bar", {},
      h("h2", {}, role, h("span", {}, " asks to call "), h("code", {}, tool)),
      linked && h("a", { href: `#/tasks/${encodeURIComponent(task)}` }, `Task ${task}`)),
    h("div.pair", {}, values("Arguments", given), context.length > 0 && values("Trusted context", context)),
    h("div.tools", {}, note, h("button.danger", { onclick: decide("deny") }, "Deny"), h("button.primary", { onclick: decide("approve") }, "Approve")),
    h("p", { role: "alert" }));
  return element;
}

function values(title, pairs) {
  const rows = pairs.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  return h("div", {}, h("h3", {}, title), h("dl.values", {}, rows.length ? rows : h("dt", {}, "none")));
}
