// The area under a node's widgets: its report, its media and its buttons.
import { app } from "../../../scripts/app.js";
import { box, element } from "./dom.js";

const MARGIN = 8;
const TALLEST_TEXT = 116;
const FOOTER = 30;
const panels = new WeakMap();

export const existingPanel = (node) => panels.get(node);

export function panelOf(node) {
  if (!panels.has(node)) panels.set(node, new Panel(node));
  return panels.get(node);
}

class Panel {
  lines = { error: box("error"), notices: box("notices"), summary: box("summary") };
  progress = box("progress");
  actions = box("actions");
  media = box("media");
  textHeight = 0;
  mediaHeight = 0;

  constructor(node) {
    this.node = node;
    const content = element("div", {}, ...Object.values(this.lines));
    const text = box("text", content);
    this.root = box("panel", text, this.media, box("footer", this.progress, this.actions));
    const widget = node.addDOMWidget("damvsr-panel", "damvsr-panel", this.root, {
      serialize: false, // this keeps it out of prompts
      margin: MARGIN,
      getMinHeight: () => this.height,
      getMaxHeight: () => (this.mediaHeight ? undefined : this.height),
    });
    widget.serialize = false; // and this out of workflows
    text.style.maxHeight = `${TALLEST_TEXT}px`;
    new ResizeObserver(() => {
      if (content.offsetWidth) this.textHeight = Math.min(content.offsetHeight + 1, TALLEST_TEXT);
      node.setDirtyCanvas(true, true);
    }).observe(content);
    this.root.addEventListener("wheel", (event) => {
      if (!scrolls(event.target, this.root)) app.canvas.processMouseWheel(event);
    });
  }

  get height() {
    const hasFooter = this.progress.textContent || this.actions.childElementCount;
    const inside = this.textHeight + this.mediaHeight + (hasFooter ? FOOTER : 0);
    return inside && inside + 2 * MARGIN;
  }

  say(kind, lines = []) {
    this.lines[kind].replaceChildren(...lines.map((textContent) => element("p", { textContent })));
    if (lines.length) this.setStale(false);
  }

  report({ summary, notices }, progress = "") {
    this.say("error");
    this.say("summary", summary);
    this.say("notices", notices);
    this.setProgress(progress);
  }

  setProgress(text) {
    this.progress.textContent = text;
    this.node.setDirtyCanvas(true, true);
  }

  /** A widget has changed since the report was made. */
  setStale(isStale) {
    this.root.classList.toggle("damvsr-stale", isStale);
  }

  /** `key` tells one thing from another, so that a video plays on when a cached node repeats. */
  show(key, leastHeight, make) {
    if (key === this.shown) return;
    this.shown = key;
    this.mediaHeight = make ? leastHeight : 0;
    this.media.replaceChildren(...(make ? [make()] : []));
    this.node.setDirtyCanvas(true, true);
  }
}

function scrolls(target, root) {
  for (let each = target; each !== root; each = each.parentElement)
    if (getComputedStyle(each).overflowY === "auto" && each.scrollHeight > each.clientHeight)
      return true;
  return false;
}
