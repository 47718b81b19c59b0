// DOM helpers. Text from the daemon or a user is only ever inserted as text nodes.
export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Show `message`, with its backtick-quoted spans as code. An unchanged message keeps its nodes, and so its selection. */
export function setMessage(element, message) {
  if (element.dataset.message !== message) {
    element.dataset.message = message;
    element.replaceChildren(...message.split(/`([^`]+)`/).map((part, index) => (index % 2 ? createElement("code", {}, part) : part)));
  }
  return element;
}

/** A canvas under a caption of `deviceName`, if any, then `title`, and then `note` in the muted colour. */
export function createFigure(properties, deviceName, title, note = "") {
  const spans = [["device", deviceName], ["", deviceName ? `· ${title}` : title]].filter(([, text]) => text);
  const caption = createElement("figcaption", { title: `${deviceName} ${title} ${note}`.trim() });
  for (const [className, text] of [...spans, ["muted", note]]) caption.append(createElement("span", { className }, text));
  return createElement("figure", properties, caption, createElement("canvas"));
}

export function setState(badge, state) {
  badge.textContent = state;
  badge.dataset.state = state;
}
