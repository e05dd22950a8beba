// Building the page. Strings only ever become text nodes, and the policy forbids parsing HTML.

export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "vars") for (const [name, n] of Object.entries(value)) element.style.setProperty(`--${name}`, n);
    else if (value || value === 0) element.setAttribute(key, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

// Draws only the items that changed, so that focus, selections and half-typed notes survive an update.
export function sync(parent, items, keyOf, draw) {
  const known = new Map([...parent.children].map((element) => [element.key, element]));
  const focused = [...parent.children].find((element) => element.contains(document.activeElement));
  const wanted = items.map((item) => {
    const key = keyOf(item), state = JSON.stringify(item), old = known.get(key);
    return old?.state === state ? old : Object.assign(draw(item), { key, state });
  });
  const kept = new Set(wanted);
  for (const element of known.values()) if (!kept.has(element)) element.remove();
  let next = parent.firstElementChild;
  for (const element of wanted) element === next ? (next = next.nextElementSibling) : parent.insertBefore(element, next);
  if (focused && !focused.isConnected) wanted.find((element) => element.key === focused.key)?.focus();
}

export function arrowKeys(event) {
  const way = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
  if (!way) return;
  event.preventDefault();
  event.target[way]?.focus();
}

const WORDS = { open: "running", waiting: "needs approval" };
export const word = (status) => WORDS[status] ?? status;
export const badge = (status) => h("span.badge", { "data-status": status }, word(status));
export const empty = (title, text) => h("div.empty", {}, h("strong", {}, title), h("p", {}, text));
export const number = (n) => n.toLocaleString("en");
export const plural = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const since = (from, to) => ((to ? new Date(to) : new Date()) - new Date(from)) / 1000;
export const tokens = (usage) =>
  usage?.model_calls ? (usage.estimated ? "~" : "") + number(usage.input_tokens + usage.output_tokens) : "";

export function cost(usage) {
  const usd = usage?.cost_usd;
  return usd == null ? "" : usd > 0 && usd < 0.0001 ? "<$0.0001" : `$${usd.toFixed(usd < 1 ? 4 : 2)}`;
}

export function duration(seconds) {
  if (seconds == null) return "";
  if (seconds < 1) return `${Math.max(0, Math.round(seconds * 1000))} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const minutes = Math.floor(seconds / 60), hours = Math.floor(minutes / 60);
  if (!hours) return `${minutes} m ${Math.floor(seconds % 60)} s`;
  return hours < 48 ? `${hours} h ${minutes % 60} m` : `${Math.floor(hours / 24)} days`;
}

export function when(time) {
  const date = new Date(time), today = new Date();
  const day = date.toDateString() === today.toDateString() ? {} : { month: "short", day: "numeric" };
  const year = date.getFullYear() === today.getFullYear() ? { hour: "numeric", minute: "2-digit" } : { year: "numeric" };
  return h("time", { datetime: time, title: date.toLocaleString() }, date.toLocaleString([], { ...day, ...year }));
}

export function size(bytes) {
  return bytes < 1e3 ? `${bytes} B` : bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

export const facts = (pairs) =>
  h("dl.facts", {}, pairs.map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value))));
