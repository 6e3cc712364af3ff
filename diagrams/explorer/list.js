// The records in order. Only the visible lines are in the DOM, so a long run is as fast as a short one.
import { chip, choice, h, icon } from "./dom.js";
import { countUpTo } from "./journal.js";
import { formatDuration, isCall } from "./labels.js";

const LINE_HEIGHT = 46;

export const FILTERS = {
  All: () => true,
  Steps: (record) => record.kind !== "note",
  Calls: isCall,
  Errors: (record) => record.summary.tone === "failed",
};

export function listPane(viewer) {
  let run, current, filter = "All", listed = [], length, lines = new Map();
  const search = h("input", { type: "search", placeholder: "Search", "aria-label": "Search the records", oninput: applyFilter });
  const lineContainer = h(".lines", { role: "listbox", "aria-label": "Records" });
  const scroller = h(".scroller", { onscroll: paint, tabindex: -1 }, lineContainer);
  const empty = h("p.hint", { hidden: "" }, "No record matches.");
  const filters = choice("Which records", Object.keys(FILTERS), (name) => applyFilter((filter = name)));
  const element = h("section.list", null, h(".filters", null, filters, search), empty, scroller);

  function applyFilter() {
    const query = search.value.toLowerCase();
    const textOf = (record) => (record.text ??= strings([record.summary.title, record.type, record.target, record.row, record.data]).toLowerCase());
    listed = run.records.filter((record) => FILTERS[filter](record) && (!query || textOf(record).includes(query)));
    length = run.records.length;
    lineContainer.style.height = `${listed.length * LINE_HEIGHT}px`;
    empty.hidden = listed.length > 0;
    paint();
  }

  function strings(value) {
    return value && typeof value === "object" ? Object.values(value).map(strings).join("\n") : String(value ?? "");
  }

  function paint() {
    const first = Math.max(0, Math.floor(scroller.scrollTop / LINE_HEIGHT) - 4);
    const visible = listed.slice(first, first + Math.ceil(scroller.clientHeight / LINE_HEIGHT) + 9);
    const kept = new Map(visible.map((record) => [record, lines.get(record) ?? entry(record)]));
    for (const [record, item] of lines) if (!kept.has(record)) item.remove();
    lines = kept;
    let after = null;
    for (const [n, record] of [...visible.entries()].reverse()) {
      const item = lines.get(record);
      item.style.top = `${(first + n) * LINE_HEIGHT}px`;
      item.setAttribute("aria-selected", record === current);
      if (!item.isConnected) lineContainer.insertBefore(item, after);
      after = item;
    }
  }

  function entry(record) {
    const { summary, target } = record;
    return h(
      record.kind === "note" ? ".record.note" : ".record",
      { role: "option", tone: summary.tone, onclick: () => viewer.go(record.at) },
      h(".badge", null, icon(summary.icon)),
      h(".what", null, h("b", null, summary.title), target != null && chip(target, run.lookOf(record, target))),
      h("time", null, formatDuration(record.time - run.records[0].time)),
      h(".preview", null, summary.text),
    );
  }

  function reveal() {
    const top = (countUpTo(listed, current.at) - 1) * LINE_HEIGHT;
    scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, top + 2 * LINE_HEIGHT - scroller.clientHeight), top - LINE_HEIGHT / 2);
    paint();
  }

  function show(shown, record) {
    const [isOther, hasMoved] = [shown !== run || shown.records.length !== length, record !== current];
    [run, current] = [shown, record];
    if (isOther) applyFilter();
    if (hasMoved) reveal();
  }

  return { element, show, search, resize: () => current && reveal(), listed: () => listed };
}
