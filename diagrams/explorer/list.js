// The records in order. Only the lines in sight exist, so the length of a run costs nothing.
import { chip, choice, fill, h, icon } from "./dom.js";
import { countUpTo } from "./journal.js";
import { duration } from "./words.js";

const LINE = 46;

export const FILTERS = {
  All: () => true,
  Steps: (record) => record.kind !== "note",
  Calls: (record) => ["model", "tool", "hook"].includes(record.says.icon),
  Errors: (record) => record.says.tone === "failed",
};

export function listPane(viewer) {
  let run, current, filter = "All", listed = [], length, lines = new Map();
  const search = h("input", { type: "search", placeholder: "Search", "aria-label": "Search the records", oninput: sift });
  const sheet = h(".sheet", { role: "listbox", "aria-label": "Records" });
  const scroller = h(".scroller", { onscroll: paint, tabindex: -1 }, sheet);
  const empty = h("p.hint", { hidden: "" }, "No record matches.");
  const filters = choice("Which records", Object.keys(FILTERS), (name) => sift((filter = name)));
  const element = h("section.list", null, h(".sieve", null, filters, search), empty, scroller);

  function sift() {
    const wanted = search.value.toLowerCase();
    const textOf = (record) => (record.text ??= strings([record.says.title, record.type, record.target, record.row, record.data]).toLowerCase());
    listed = run.records.filter((record) => FILTERS[filter](record) && (!wanted || textOf(record).includes(wanted)));
    length = run.records.length;
    sheet.style.height = `${listed.length * LINE}px`;
    empty.hidden = listed.length > 0;
    paint();
  }

  function strings(value) {
    return value && typeof value === "object" ? Object.values(value).map(strings).join("\n") : String(value ?? "");
  }

  function paint() {
    const first = Math.max(0, Math.floor(scroller.scrollTop / LINE) - 4);
    const inSight = listed.slice(first, first + Math.ceil(scroller.clientHeight / LINE) + 9);
    const kept = new Map(inSight.map((record) => [record, lines.get(record) ?? entry(record)]));
    for (const [record, item] of lines) if (!kept.has(record)) item.remove();
    lines = kept;
    let after = null;
    for (const [n, record] of [...inSight.entries()].reverse()) {
      const item = lines.get(record);
      item.style.top = `${(first + n) * LINE}px`;
      item.setAttribute("aria-selected", record === current);
      if (!item.isConnected) sheet.insertBefore(item, after);
      after = item;
    }
  }

  function entry(record) {
    const { says, target } = record;
    return h(
      record.kind === "note" ? ".record.note" : ".record",
      { role: "option", tone: says.tone, onclick: () => viewer.go(record.at) },
      h(".badge", null, icon(says.icon)),
      h(".what", null, h("b", null, says.title), target != null && chip(target, run.lookOf(record, target))),
      h("time", null, duration(record.time - run.records[0].time)),
      h(".gist", null, says.text),
    );
  }

  function reveal() {
    const top = (countUpTo(listed, current.at, (record) => record.at) - 1) * LINE;
    scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, top + 2 * LINE - scroller.clientHeight), top - LINE / 2);
    paint();
  }

  function show(shown, record) {
    const [isOther, hasMoved] = [shown !== run || shown.records.length !== length, record !== current];
    [run, current] = [shown, record];
    if (isOther) sift();
    if (hasMoved) reveal();
  }

  return { element, show, search, resize: () => current && reveal(), listed: () => listed };
}
