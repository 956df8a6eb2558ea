// Shows what the nodes report, and gives some of them a player, a viewer or a button.
import { api } from "../../../scripts/api.js";
import { app } from "../../../scripts/app.js";
import { element } from "./dom.js";
import { gallery } from "./gallery.js";
import { after, downstream, isOurs, nodeAt, widgetOf } from "./graph.js";
import { PLAYER_HEIGHT, setUpLoader } from "./load.js";
import { checkModels, followDownloads, offerModels } from "./models.js";
import { existingPanel, panelOf } from "./panel.js";
import { addPlanButton } from "./plan.js";
import { player } from "./player.js";
import { Viewer } from "./viewer.js";
import { restrictWidgets } from "./widgets.js";

const PLAN_BUTTONS = {
  DAMVSRLoadVideo: "Inspect",
  DAMVSRKeyframes: "Show plan",
  DAMVSRKeyframeImages: "Show keyframes",
  DAMVSRISRReference: "Show keyframes",
  DAMVSRBidirectionalSampler: "Show plan",
};
const inputsByType = new Map();

function showOutput(node, output) {
  if (!isOurs(node) || !output?.summary) return;
  if (!existingPanel(node) && !Object.values(output).flat().length) return;
  const { saved, fps, keyframes, comparison, scores } = output;
  const panel = panelOf(node);
  const key = JSON.stringify(saved ?? keyframes ?? comparison);
  panel.report(output);
  panel.setStale(false);
  if (saved) panel.show(key, PLAYER_HEIGHT, () => player(saved.at(-1), { fps: fps.at(-1) }));
  if (keyframes) panel.show(key, 90, keyframes.length && (() => gallery(keyframes)));
  if (comparison) {
    const titles = ["First", "Second"].map(
      (side, slot) => `${side}: ${maker(node, slot)?.title ?? ""}`,
    );
    const wipe = widgetOf(node, "position")?.value;
    panel.show(key, 260, () => new Viewer(comparison.at(-1), titles, wipe, scores).root);
  }
}

/** Save Video only hands its input on. */
function maker(node, slot) {
  const source = node.getInputNode(slot);
  return source?.comfyClass === "DAMVSRSaveVideo" ? source.getInputNode(0) : source;
}

function follow() {
  const running = new Set();
  const on = (event, then) => api.addEventListener(event, ({ detail }) => then(detail));
  const stop = (words) =>
    running.forEach((panel) => panel.progress.textContent && panel.setProgress(words));
  on("execution_start", () => {
    for (const panel of running) {
      if (!isOurs(panel.node)) panel.report({}); // ours report afresh
      panel.say("error");
      panel.setProgress("");
    }
    running.clear();
  });
  on("damvsr.report", ({ node: id, output, progress }) => {
    const node = nodeAt(id);
    if (!node || !(existingPanel(node) || progress || output.notices.length)) return;
    running.add(panelOf(node));
    panelOf(node).report(output, progress);
    if (node.comfyClass === "DAMVSRSaveVideo") panelOf(node).show(); // the last result is not this one
  });
  on("executed", ({ display_node, node, output }) =>
    showOutput(nodeAt(display_node ?? node), output),
  );
  on("execution_success", () => stop(""));
  on("execution_interrupted", () => stop("Stopped. Run again to go on."));
  on("execution_error", ({ node_id, exception_type, exception_message }) => {
    stop("");
    const node = nodeAt(node_id);
    if (node && /\.(Damvsr|Body)Error$/.test(exception_type)) {
      running.add(panelOf(node));
      panelOf(node).say("error", exception_message.trim().split("\n"));
    }
  });
  on("promptQueueing", offerModels);
}

app.registerExtension({
  name: "damvsr",

  setup() {
    document.head.append(
      element("link", { rel: "stylesheet", href: new URL("style.css", import.meta.url) }),
    );
    follow();
    followDownloads();
  },

  beforeRegisterNodeDef(type, { name, input }) {
    inputsByType.set(name, { ...input?.required, ...input?.optional });
  },

  nodeCreated(node) {
    if (!isOurs(node)) return;
    const inputs = inputsByType.get(node.comfyClass);
    restrictWidgets(node, inputs);
    for (const widget of node.widgets ?? [])
      after(widget, "callback", () => {
        for (const each of downstream(node)) existingPanel(each)?.setStale(true);
        if (inputs.download) checkModels();
      });
    if (node.comfyClass === "DAMVSRLoadVideo") setUpLoader(node, inputs.file[1].suffixes);
    if (node.comfyClass in PLAN_BUTTONS) addPlanButton(node, PLAN_BUTTONS[node.comfyClass]);
    if (node.comfyClass === "DAMVSRSaveVideo") {
      // ComfyUI's own preview keeps the last thing that it could play.
      node.hideOutputImages = true;
      node.onDrawBackground = () => {};
    }
  },

  afterConfigureGraph() {
    checkModels();
  },

  /** When a tab or a job from the history is opened. Keys are `id` or `subgraph:id`. */
  onNodeOutputsUpdated(outputs) {
    for (const [key, output] of Object.entries(outputs)) {
      const [id, subgraph] = key.split(":").reverse();
      const graph = subgraph ? app.rootGraph.subgraphs.get(subgraph) : app.rootGraph;
      showOutput(graph?.getNodeById(id), output);
    }
  },
});
