// Running a workflow only as far as one node. No frame is computed until something saves it.
import { api } from "../../../scripts/api.js";
import { app } from "../../../scripts/app.js";
import { button } from "./dom.js";
import { nodeAt } from "./graph.js";
import { panelOf } from "./panel.js";

const SINK = "damvsr-plan";

export function addPlanButton(node, label) {
  const title = "Runs the workflow up to this node, without rendering the video";
  panelOf(node).actions.append(button(label, title, () => plan(node)));
}

async function plan(node) {
  const { output, workflow } = await app.graphToPrompt();
  const id = Object.keys(output).find((each) => nodeAt(each) === node);
  if (!id) return panelOf(node).say("error", ["This node is muted or bypassed."]);
  output[SINK] = { class_type: "PreviewAny", inputs: { source: [id, 0] } };
  try {
    await api.queuePrompt(0, { output, workflow }, { partialExecutionTargets: [SINK] });
  } catch (error) {
    const refusals = Object.values(error.response?.node_errors ?? {}).flatMap(
      (each) => each.errors,
    );
    const lines = refusals.map(({ message, details }) => `${message}: ${details}`);
    panelOf(node).say("error", lines.length ? lines : [error.message]);
  }
}
