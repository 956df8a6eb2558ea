import { app } from "../../../scripts/app.js";

export const widgetOf = (node, name) => node.widgets?.find((widget) => widget.name === name);

/** By its id in a prompt, which is a path of ids if it lies in a subgraph. */
export function nodeAt(id) {
  let node = { subgraph: app.rootGraph };
  for (const step of String(id).split(":")) node = node?.subgraph?.getNodeById(step);
  return node;
}

/** The node, and all that it feeds. */
export function downstream(node) {
  const found = new Set([node]);
  for (const each of found)
    each.outputs?.forEach((_, slot) =>
      each.getOutputNodes(slot)?.forEach((next) => found.add(next)),
    );
  return found;
}

/** Calls `then` after the object's own method, if it has one. */
export function after(object, method, then) {
  const own = object[method];
  object[method] = function (...values) {
    const result = own?.apply(this, values);
    then(...values);
    return result;
  };
}

export const isOurs = (node) => node?.constructor.nodeData?.category?.startsWith("video/damvsr");
