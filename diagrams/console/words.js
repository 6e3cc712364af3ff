// Small pieces that several tabs show.
import { STATUS_TONES } from "../explorer/detail.js";
import { chip, h, icon } from "../explorer/dom.js";
import { YEAR_10000, formatTime } from "../explorer/labels.js";
import { redraw } from "./steady.js";

const UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];

/** The periods that a list can be limited to, as seconds and their name. */
export const PERIODS = [["600", "Last 10 minutes"], ["3600", "Last hour"], ["86400", "Last day"], ["604800", "Last week"]];

function roughly(seconds) {
  const [size, unit] = UNITS.find(([size]) => seconds >= size) ?? UNITS.at(-1);
  return `${Math.floor(Math.max(seconds, 0) / size)} ${unit}`;
}

export const ago = (time, now) => (now - time < 10 ? "just now" : `${roughly(now - time)} ago`);
export const exactTime = (time) => (time < YEAR_10000 ? `${formatTime(time).slice(0, 19)} UTC` : null);
export const formatCost = (cost) => (cost >= 0.1 ? cost.toFixed(2) : cost.toPrecision(2));

export function timeLeft(deadline, now) {
  const left = deadline - now, isHours = left >= 3600 && left < 86400;
  return left <= 0 ? "overdue" : `${roughly(left)}${isHours && left % 3600 >= 60 ? ` ${roughly(left % 3600)}` : ""} left`;
}

/** A run that waits for no person, such as a chat between turns, needs no attention. */
export function statusChip({ status, degraded, asks }) {
  if (degraded && status === "done") return chip("degraded", "degraded");
  return chip(status, status === "waiting" && asks === false ? "plain" : STATUS_TONES[status]);
}

/** What to show in place of a list that is empty. */
export function nothing(iconName, headline, ...advice) {
  return h(".nothing", null, h(".badge", { tone: "plain" }, icon(iconName)), h("b", null, headline), h("p", null, advice));
}

/** A search box that sets the view's filter of this name, and goes back to the first page. */
export function filterBox(app, name, label, placeholder = label) {
  const onchange = (event) => app.change({ [name]: event.target.value.trim(), after: null });
  return h("input", { type: "search", name, "aria-label": label, placeholder, onchange });
}

/** The boxes that filter by who started a run, and with what metadata. */
export const starterBoxes = (app) => [filterBox(app, "actor", "Actor"), filterBox(app, "metadata", "Metadata", "Metadata, as plan=pro")];

/** A list of `[value, label]` options. `set` replaces them, and keeps a value that is not among them. */
export function menu(label, onchange) {
  const element = h("select", { "aria-label": label, onchange: () => onchange(element.value) });
  function set(options, value = "") {
    const all = options.some(([known]) => known === value) ? options : [...options, [value, value]];
    const mayBeOpen = element.matches(":focus") && element.value === value;
    if (!mayBeOpen) redraw(element, all, () => all.map(([known, text]) => h("option", { value: known }, text)));
    if (element.value !== value) element.value = value;
  }
  return { element, set };
}
