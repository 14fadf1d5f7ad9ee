// Small helpers for the page. Names and labels enter it only as text nodes and attribute values.

export const $ = (selector) => document.querySelector(selector);
export const $$ = (selector) => [...document.querySelectorAll(selector)];
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const number = (n) => n.toLocaleString("en");
export const count = (n, noun, plural = "s") => `${number(n)} ${noun}${n === 1 ? "" : plural}`;

/** The answer that each key gives. */
export const ANSWERS = { y: "yes", n: "no", s: "skip", Delete: "", Backspace: "" };
/** How long a picture must have been on screen before it can be judged along with others. */
export const SEEN_MS = 300;

export function element(tag, { data = {}, ...properties } = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  Object.assign(made.dataset, data);
  made.append(...children);
  return made;
}

/** Position `node` as `box` lies in `region`. Both are x0, y0, x1, y1. */
export function place(node, box, [x0, y0, x1, y1]) {
  const across = (pixels) => `${(100 * pixels) / (x1 - x0)}%`;
  const down = (pixels) => `${(100 * pixels) / (y1 - y0)}%`;
  const [left, top] = [across(box[0] - x0), down(box[1] - y0)];
  Object.assign(node.style, { left, top, width: across(box[2] - box[0]), height: down(box[3] - box[1]) });
  return node;
}

/** Rebuild a node's children only when `value` has changed, so that a refresh takes no click or focus away. */
export function fill(node, value, children) {
  const text = JSON.stringify(value);
  if (node.filledWith !== text) node.replaceChildren(...children());
  node.filledWith = text;
}

let hiding;

export function say(text, { error = false } = {}) {
  const message = $("#message");
  clearTimeout(hiding);
  message.togglePopover(false);
  if (!text) return;
  Object.assign(message, { textContent: text, className: error ? "error" : "", onclick: () => say("") });
  message.togglePopover(true);
  hiding = setTimeout(() => say(""), error ? 15000 : 4000);
}

export const complain = (error) => say(error.message, { error: true });

/** Ask for a label's name. Resolves to "" if the person cancels. */
export function askLabel(known, suggested = "", picture = null) {
  const [dialog, input, preview] = [$("#naming"), $("#name"), $("#naming img")];
  $("#known-labels").replaceChildren(...known.map((value) => element("option", { value })));
  preview.hidden = true;
  preview.onload = () => (preview.hidden = false);
  if (picture) preview.src = URL.createObjectURL(picture);
  [input.value, dialog.returnValue] = [suggested, ""];
  dialog.showModal();
  input.select();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      URL.revokeObjectURL(preview.src);
      resolve(dialog.returnValue ? input.value.trim() : "");
    };
  });
}
