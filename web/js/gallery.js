import { box, element, viewUrl } from "./dom.js";

export const gallery = (keyframes) => box("gallery", ...keyframes.map(thumbnail));

function thumbnail(file) {
  const href = viewUrl(file);
  return element(
    "a",
    { href, download: file.filename, title: `Save keyframe ${file.frame} at its full size` },
    element("img", { src: href, alt: "" }),
    element("span", { textContent: file.frame }),
  );
}
