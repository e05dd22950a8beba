// Talking to the server.

const HIDDEN_MS = 10_000;

export const events = new EventTarget(); // "locked", and "status" with the approvals that wait
export const latest = { approvals: [] };

export async function request(path, body) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  const sending = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(`/api${path}`, { headers, ...sending }).catch(() => {
    throw new Error("The server cannot be reached. Is `hubspoke web` still running?");
  });
  if (response.ok) return response;
  if (response.status === 401) events.dispatchEvent(new Event("locked"));
  const problem = await response.json().catch(() => null);
  throw new Error(problem?.error.message ?? `The server answered ${response.status} ${response.statusText}.`);
}

export const api = async (path, body) => (await request(path, body)).json();

// Asks until `signal` aborts or `show` returns false. The result asks again at once; an older answer is then dropped.
export function poll(signal, path, show, fail = () => {}, pause = 700) {
  let timer, round = 0;
  async function ask() {
    clearTimeout(timer);
    const mine = ++round, current = () => mine === round && !signal.aborted;
    const outcome = await api(path()).then((data) => () => show(data), (error) => () => fail(error));
    if (current() && outcome() !== false) timer = setTimeout(ask, document.hidden ? HIDDEN_MS : pause);
  }
  signal.addEventListener("abort", () => clearTimeout(timer));
  document.addEventListener("visibilitychange", ask, { signal });
  ask();
  return ask;
}

// Runs what a person asked for, once at a time, and shows why if it fails.
export async function act(place, work) {
  if (place.ariaBusy === "true") return;
  const alert = place.querySelector("[role=alert]");
  [place.ariaBusy, alert.textContent] = ["true", ""];
  await work().catch((error) => (alert.textContent = error.message));
  place.ariaBusy = "false";
}

export const dataUrl = (blob) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`Cannot read ${blob.name}. Attach it again.`));
    reader.readAsDataURL(blob);
  });
