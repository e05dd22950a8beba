// The box for a new task, or for a follow-up to `after`.

import { act, api, dataUrl } from "./api.js";
import { fill, h, size } from "./dom.js";

const MAX_BYTES = 100e6;
const drafts = new Map(); // so that a look at another view loses nothing

export function composer(after = null) {
  if (drafts.has(after)) return drafts.get(after);
  let files = [];
  const label = after ? "Ask a follow-up" : "What should the team do?";
  const text = h("textarea", { rows: after ? 1 : 2, required: true, placeholder: label, "aria-label": label, "aria-keyshortcuts": "n", onkeydown });
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => attach(picker.files) });
  const chips = h("span.chips");
  const tools = h("div.tools", {},
    h("button.quiet", { type: "button", onclick: () => picker.click() }, "+ Attach files"), picker, chips,
    h("span.hint", {}, h("kbd", {}, "Ctrl"), " ", h("kbd", {}, "Enter")),
    h("button.primary", {}, after ? "Send" : "Run task"));
  const form = h("form.card.composer", { onsubmit, ondrop, ondragover }, text, tools, h("p", { role: "alert" }));
  drafts.set(after, form);
  return form;

  function attach(added, kept = files) {
    files = [...kept, ...added];
    picker.value = "";
    fill(chips, files.map((file) => {
      const onclick = () => attach([], files.filter((other) => other !== file));
      return h("button.chip", { type: "button", "aria-label": `Remove ${file.name}`, onclick }, file.name, h("small", {}, `${size(file.size)} ×`));
    }));
  }

  function ondragover(event) {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  }

  function ondrop(event) {
    ondragover(event);
    attach(event.dataTransfer.files);
  }

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  }

  function onsubmit(event) {
    event.preventDefault();
    act(form, async () => {
      if (files.reduce((sum, file) => sum + file.size, 0) > MAX_BYTES) {
        throw new Error(`The page takes ${size(MAX_BYTES)} of files. For more, use \`hubspoke submit --file\`.`);
      }
      const read = async (file) => ({ name: file.name, data: (await dataUrl(file)).split(",")[1] ?? "" });
      const { task } = await api("/tasks", { text: text.value, files: await Promise.all(files.map(read)), after });
      drafts.delete(after);
      location.hash = `#/tasks/${task}`;
    });
  }
}
