// Every string goes in as text, never as markup: workflows and file names are untrusted.
import { api } from "../../../scripts/api.js";

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const box = (name, ...children) =>
  element("div", { className: `damvsr-${name}` }, ...children);

export const button = (textContent, title, onclick) =>
  element("button", { type: "button", textContent, title, onclick });

export const viewUrl = ({ filename, subfolder, type }) =>
  api.apiURL(`/view?${new URLSearchParams({ filename, subfolder, type })}`);

/** One of the pack's own routes. */
export async function ask(route, body = {}) {
  const reply = await api.fetchApi(`/damvsr/${route}`, {
    method: "POST",
    body: JSON.stringify(body),
  });
  const answer = await reply.json();
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}
