// The team as a tree.

import { poll } from "./api.js";
import { duration, fill, h, number, plural } from "./dom.js";

export function teamView(signal) {
  const tree = h("ul.team", {}, h("p.tally", {}, "Listening for replicas…"));
  let shown;
  poll(signal, () => "/team", (roles) => {
    if (shown !== (shown = JSON.stringify(roles))) fill(tree, branch(roles[0], roles));
  });
  return h("div.narrow", {}, h("h1", {}, "Team"), tree);
}

function branch({ role, boss, replicas, backlog }, roles) {
  const below = roles.filter((other) => other.boss === role);
  const figure = (n, name) => h("span.figure", { class: n ? "" : "zero" }, h("b", {}, number(n)), name);
  const processes = replicas.map(({ host, pid }) => `${pid} on ${host}`).join(", ");
  const state = replicas.length ? plural(replicas.length, "replica") : "no replica";
  return h("li", {},
    h("div.card.role", {},
      h("div", {},
        h("h2", {}, role, h("small", {}, !boss ? "root" : below.length ? "lead" : "worker")),
        h("p", { title: processes }, processes ? `process ${processes}` : `Start one: hubspoke serve ${role}`)),
      figure(backlog.active, "active"),
      figure(backlog.waiting, backlog.waiting ? `queued, ${duration(Math.ceil(backlog.oldest_seconds))}` : "queued"),
      h("span.badge", { "data-status": replicas.length ? "done" : "failed" }, state)),
    below.length > 0 && h("ul", {}, below.map((other) => branch(other, roles))));
}
