// Widgets that offer only what their node accepts.
import { after, widgetOf } from "./graph.js";

export function restrictWidgets(node, inputs) {
  for (const [name, [, options]] of Object.entries(inputs)) {
    const widget = widgetOf(node, name);
    if (widget && options?.least) skipBelow(widget, options.least, node);
    if (widget && options?.by_format) followFormat(widget, options.by_format, node);
  }
}

/** From 0, which is automatic, a step up goes to the least value, and a step down comes back. */
function skipBelow(widget, least, node) {
  let previous = widget.value;
  after(node, "onConfigure", () => (previous = widget.value));
  after(widget, "callback", () => {
    if (widget.value > 0 && widget.value < least) widget.value = previous === least ? 0 : least;
    previous = widget.value;
  });
}

function followFormat(codec, byFormat, node) {
  const format = widgetOf(node, "format");
  const offer = () => (codec.options.values = byFormat[format.value] ?? codec.options.values);
  after(node, "onConfigure", offer);
  after(node, "refreshComboInNode", () => queueMicrotask(offer));
  after(format, "callback", () => offer().includes(codec.value) || (codec.value = "auto"));
  offer();
}
