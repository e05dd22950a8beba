import { events, latest, poll } from "./api.js";
import { approvalsView } from "./approvals.js";
import { fill, h } from "./dom.js";
import { taskView } from "./task.js";
import { tasksView } from "./tasks.js";
import { teamView } from "./team.js";

const [main, banner, waiting] = ["main", "#banner", "#waiting"].map((name) => document.querySelector(name));
const page = new AbortController();
let view = new AbortController();

function route() {
  if (page.signal.aborted) return;
  view.abort();
  view = new AbortController();
  const [, name = "", task] = location.hash.split("/");
  const [tab, draw] = name === "approvals" ? [1, approvalsView] : name === "team" ? [2, teamView] : [0, task ? taskView : tasksView];
  document.querySelectorAll("nav a").forEach((link, n) => (link.ariaCurrent = n === tab ? "page" : null));
  fill(main, draw(view.signal, task)).focus({ preventScroll: true });
  scrollTo(0, 0);
}

function say(text) {
  banner.hidden = !text;
  if (banner.textContent !== text) banner.textContent = text;
}

function showStatus({ notice, approvals }) {
  say(notice);
  [waiting.hidden, waiting.textContent] = [!approvals.length, approvals.length];
  document.title = approvals.length ? `(${approvals.length}) Hubspoke` : "Hubspoke";
  Object.assign(latest, { approvals, known: true });
  events.dispatchEvent(new Event("status"));
}

function lock() {
  if (page.signal.aborted) return;
  page.abort();
  view.abort();
  say("");
  const token = h("input", { type: "password", autocomplete: "off", "aria-label": "Token", placeholder: "Token", required: true, pattern: "[!-~]+" });
  const onsubmit = (event) => {
    event.preventDefault();
    localStorage.setItem("token", token.value);
    location.reload();
  };
  const help = h("p", {}, "Open the address that ", h("code", {}, "hubspoke web"), " printed, or paste its token.");
  fill(main, h("form.card.lock", { onsubmit }, h("h1", {}, "This page is locked"), help, token, h("button.primary", {}, "Unlock")));
  token.focus();
}

function setTheme(theme) {
  if (!theme) return;
  document.documentElement.style.colorScheme = theme;
  localStorage.setItem("theme", theme);
}

document.querySelector("#theme").addEventListener("click", () => {
  const dark = (localStorage.getItem("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  setTheme(dark ? "light" : "dark");
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea")) return;
  const target = document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
  if (!target) return;
  event.preventDefault();
  target.focus();
});

const given = new URLSearchParams(location.search).get("token");
if (given) {
  localStorage.setItem("token", given);
  history.replaceState(null, "", `/${location.hash}`); // out of sight, and out of copied links
}
setTheme(localStorage.getItem("theme"));
events.addEventListener("locked", lock);
addEventListener("hashchange", route);
poll(page.signal, () => "/status", showStatus, (error) => say(error.message));
route();
