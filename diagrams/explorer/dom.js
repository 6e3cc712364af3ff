// Helpers that make elements. Every string becomes a text node, so nothing that a run holds is ever read as markup.

/** Make an element. `tag` is like "button.primary", or ".row" for a div. */
export const h = maker("http://www.w3.org/1999/xhtml");
export const hSvg = maker("http://www.w3.org/2000/svg");

function maker(namespace) {
  return (tag, attributes, ...children) => {
    const [tagName, ...classes] = tag.split(".");
    const element = document.createElementNS(namespace, tagName || "div");
    element.classList.add(...classes);
    for (const [name, value] of Object.entries(attributes ?? {})) {
      if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
      else if (value != null) element.setAttribute(name === "tone" ? "data-tone" : name, value);
    }
    return fill(element, children);
  };
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const ICONS = {
  start: "M8 4.5a3.5 3.5 0 1 0 0 7a3.5 3.5 0 0 0 0-7",
  move: "M3 8h10M9 4l4 4l-4 4",
  stay: "M13 8a5 5 0 1 1-1.6-3.7M12 1.8v3h-3",
  timer: "M8 2.5a5.5 5.5 0 1 0 0 11a5.5 5.5 0 0 0 0-11M8 5v3l2 1.5",
  person: "M8 2.5a2.5 2.5 0 1 0 0 5a2.5 2.5 0 0 0 0-5M3 13.5c.5-4.5 9.5-4.5 10 0",
  model: "M8 2c.5 3.5 2.5 5.5 6 6c-3.5.5-5.5 2.5-6 6c-.5-3.5-2.5-5.5-6-6c3.5-.5 5.5-2.5 6-6",
  tool: "M5.5 4.5L2 8l3.5 3.5M10.5 4.5L14 8l-3.5 3.5",
  hook: "M9 2L3.5 9H8l-1 5l5.5-7H8z",
  child: "M4 2.5V8a2.5 2.5 0 0 0 2.5 2.5H13M10 7.5l3 3l-3 3",
  note: "M3.5 4.5h9M3.5 8h9M3.5 11.5h5",
  failure: "M8 2.2l6.2 11H1.8zM8 6.5v3M8 11.4v.1",
  yes: "M3 8.5l3.3 3.3L13 4.5",
  no: "M4 4l8 8M12 4l-8 8",
  first: "M12 3.5L7.5 8l4.5 4.5M4 3.5v9",
  back: "M10 3.5L5.5 8l4.5 4.5",
  next: "M6 3.5L10.5 8L6 12.5",
  last: "M4 3.5L8.5 8L4 12.5M12 3.5v9",
  play: "M5 3l8 5l-8 5z",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  plus: "M3.5 8h9M8 3.5v9",
  minus: "M3.5 8h9",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  fork: "M4.5 2.5v11M11.5 2.5v2c0 4-7 2.5-7 6.5",
  theme: "M13.5 9.5A5.7 5.7 0 1 1 6.5 2.5a4.6 4.6 0 0 0 7 7",
};

export function icon(name) {
  return hSvg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, hSvg("path", { d: ICONS[name] }));
}

export function iconButton(name, label, onclick) {
  return h("button.quiet", { type: "button", "aria-label": label, title: label, onclick }, icon(name));
}

export function chip(text, tone) {
  return h("span.chip", { tone }, text);
}

/** A row of buttons of which one is pressed. */
export function choice(label, options, onchange) {
  const buttons = options.map((option, n) =>
    h("button", { "aria-pressed": n === 0, onclick: () => press(option) }, option));
  function press(option) {
    buttons.forEach((button, n) => button.setAttribute("aria-pressed", options[n] === option));
    onchange(option);
  }
  return h(".choice", { role: "group", "aria-label": label }, buttons);
}

/** Give the keyboard's focus to what has replaced a button. */
export function takeFocus(element) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

/** Draw the first `most` items, and a button that shows twice as many more. */
export function paged(items, most, draw, from = 0) {
  const left = items.length - from - most;
  function more() {
    const added = paged(items, most * 2, draw, from + most);
    button.replaceWith(...added);
    takeFocus(added[0]);
  }
  const button = left > 0 && h("button.more", { onclick: more }, `Show more (${left.toLocaleString("en")} left)`);
  return [...items.slice(from, from + most).map((item, n) => draw(item, from + n)), button].flat().filter(Boolean);
}

/** A section that is drawn when it is first opened. */
export function collapsible(title, draw) {
  const details = h("details", null, h("summary", null, title));
  details.addEventListener("toggle", () => details.append(h("", null, draw())), { once: true });
  return details;
}
