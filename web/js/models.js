// One list of the models that a workflow lacks, and one button that gets them.
import { api } from "../../../scripts/api.js";
import { app } from "../../../scripts/app.js";
import { ask, box, button, element } from "./dom.js";
import { isOurs, nodeAt } from "./graph.js";
import { panelOf } from "./panel.js";

const JOB = "damvsr-download";
const status = box("status");
let buttons = [];
let dialog;
let latest;

/** Making the prompt sets off other packs' widgets, such as cameras, so others' graphs are spared. */
async function askWhatIsMissing() {
  const graphs = [app.rootGraph, ...app.rootGraph.subgraphs.values()];
  if (!graphs.some((graph) => graph.nodes.some(isOurs))) return { nodes: [], models: [] };
  return ask("missing", (await app.graphToPrompt()).output);
}

/** Puts the button on each loader that lacks something. */
export async function checkModels() {
  const asked = (latest = askWhatIsMissing());
  const missing = await asked;
  if (asked === latest) {
    for (const each of buttons) each.remove();
    buttons = missing.nodes
      .map(nodeAt)
      .filter(Boolean)
      .map((node) => {
        const title = "Lists every model that this workflow lacks";
        const made = button(`Get models (${missing.total})`, title, offerModels);
        made.className = "damvsr-urgent";
        panelOf(node).actions.append(made);
        return made;
      });
    app.canvas.setDirty(true, true);
  }
  return missing;
}

export async function offerModels() {
  const { models, total } = await checkModels();
  if (!models.length || dialog?.open) return;
  const row = (...cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
  const link = ({ title, address }) =>
    element("a", { textContent: title, href: address, target: "_blank", rel: "noreferrer" });
  const rows = models.map((model) => row(link(model), model.size, model.licence));
  const accept = button("Accept the licences and download", "", () => download(models));
  accept.className = "damvsr-urgent";
  status.textContent =
    "They go into ComfyUI's models folder. A stopped download goes on where it stopped.";
  dialog = element(
    "dialog",
    { className: "damvsr-models", onclose: (event) => event.target.remove() },
    element("h2", { textContent: "This workflow needs models" }),
    element("table", {}, ...rows, row("In all", total, "")),
    status,
    box(
      "actions",
      button("Close", "", () => dialog.close()),
      accept,
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}

/** As a job in ComfyUI's queue, which can be cancelled there. */
function download(models) {
  const names = models.map((model) => model.name).join(" ");
  status.textContent = "Waiting in the queue…";
  const output = { [JOB]: { class_type: "DAMVSRDownload", inputs: { names } } };
  // Newer frontends read `workflow.id`, so `workflow` must be an object.
  api
    .queuePrompt(0, { output, workflow: {} })
    .catch((error) => (status.textContent = error.message));
}

export function followDownloads() {
  const on = (event, then) =>
    api.addEventListener(
      event,
      ({ detail }) => (detail.node ?? detail.node_id) === JOB && then(detail),
    );
  on("damvsr.report", ({ progress, output }) => {
    status.textContent = progress || output.notices.at(-1) || status.textContent;
  });
  on("execution_error", (detail) => (status.textContent = detail.exception_message));
  on("execution_interrupted", () => (status.textContent = "Cancelled."));
  on("executed", async () => {
    await app.refreshComboInNodes();
    dialog?.close();
    checkModels();
  });
}
