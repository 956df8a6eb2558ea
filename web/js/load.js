// Load Video's preview, and uploading any kind of video to it.
import { api } from "../../../scripts/api.js";
import { button, element } from "./dom.js";
import { after, widgetOf } from "./graph.js";
import { panelOf } from "./panel.js";
import { player } from "./player.js";

export const PLAYER_HEIGHT = 150;

export function setUpLoader(node, suffixes) {
  const panel = panelOf(node);
  const value = (name) => widgetOf(node, name).value;
  const preview = () => {
    const range = { start: value("start"), duration: value("duration"), fps: value("folder_fps") };
    const make = value("file") && (() => player(String(value("file")), range));
    panel.show(JSON.stringify([value("file"), range]), PLAYER_HEIGHT, make);
  };
  let pending;
  const previewSoon = () => {
    clearTimeout(pending);
    pending = setTimeout(preview, 200); // a dragged number changes many times
  };
  for (const name of ["file", "start", "duration", "folder_fps"])
    after(widgetOf(node, name), "callback", previewSoon);
  after(widgetOf(node, "file"), "callback", () => panel.report({}));
  after(node, "onAdded", previewSoon);
  after(node, "onExecuted", previewSoon);
  after(node, "onConfigure", () => {
    // Version 0.3 saved ComfyUI's upload button, whose value this is, in the place that crop has.
    if (value("crop") === "image") widgetOf(node, "crop").value = "";
    previewSoon();
  });

  const picker = element("input", { type: "file", accept: suffixes.join(",") });
  picker.onchange = () => upload(node, picker.files[0]).finally(() => (picker.value = ""));
  panel.actions.append(
    button("Upload", "Choose a video of any kind, or drop one here", () => picker.click()),
  );
  node.onDragOver = (event) => event.dataTransfer.types.includes("Files");
  node.onDragDrop = (event) => {
    const isVideo = (file) => suffixes.some((suffix) => file.name.toLowerCase().endsWith(suffix));
    const file = [...event.dataTransfer.files].find(isVideo);
    if (file) upload(node, file);
    return Boolean(file);
  };
  panel.root.ondragover = (event) => event.preventDefault();
  panel.root.ondrop = (event) => node.onDragDrop(event) && event.preventDefault();
}

async function upload(node, file) {
  const [panel, widget, body] = [panelOf(node), widgetOf(node, "file"), new FormData()];
  body.append("image", file);
  panel.setProgress(`Uploading ${file.name}`);
  const reply = await api.fetchApi("/upload/image", { method: "POST", body }).catch(() => null);
  panel.setProgress("");
  if (!reply?.ok) {
    const why = reply?.status === 413 ? "is larger than ComfyUI accepts" : "could not be uploaded";
    return panel.say("error", [`${file.name} ${why}: copy it into the input folder, and press R.`]);
  }
  const { name } = await reply.json();
  if (!widget.options.values.includes(name)) widget.options.values.push(name);
  widget.value = name;
  widget.callback(name);
}
