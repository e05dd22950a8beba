// A step's files. Pictures are shown in an <img>, where an SVG can run and load nothing. All else is only saved.

import { dataUrl, request } from "./api.js";
import { h, size } from "./dom.js";

const PICTURES = new Map(Object.entries({ png: "png", jpg: "jpeg", jpeg: "jpeg", gif: "gif", webp: "webp", svg: "svg+xml" }));
const MAX_PICTURE_BYTES = 20e6;

export function filesOf(task, key) {
  const read = async ({ sha256 }) => (await request(`/tasks/${task}/file?${new URLSearchParams({ key, sha256 })}`)).blob();

  function picture(file) {
    const type = PICTURES.get(file.name.split(".").pop().toLowerCase());
    if (!type || file.size > MAX_PICTURE_BYTES) return null;
    const image = h("img", { alt: file.name });
    read(file).then((blob) => dataUrl(new Blob([blob], { type: `image/${type}` }))).then((url) => (image.src = url), () => {});
    return image;
  }

  function download(file, label = file.name) {
    async function onclick() {
      const href = URL.createObjectURL(await read(file));
      h("a", { href, download: file.name.split("/").pop() }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    }
    return h("button.chip", { onclick, title: `Save ${file.name}` }, "↓ ", label, h("small", {}, size(file.size)));
  }

  const list = (files, shown = new Set()) => files.length > 0 && h("div.files", {},
    files.filter((file) => !shown.has(file)).map(picture), h("div.chips", {}, files.map((file) => download(file))));
  return { picture, download, list };
}
