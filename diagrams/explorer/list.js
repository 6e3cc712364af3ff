// The records in order. Only the visible lines are in the DOM, so a long run is as fast as a short one.
import { chip, choice, h, icon } from "./dom.js";
import { countUpTo } from "./journal.js";
import { formatDuration, isBookkeeping, isCall, isRefusal } from "./labels.js";

const LINE_HEIGHT = 46;

export const FILTERS = {
  All: (record) => !isBookkeeping(record),
  Steps: (record) => record.kind !== "note",
  Calls: isCall,
  Errors: (record) => record.summary.tone === "failed" || isRefusal(record),
};

export function listPane(viewer) {
  let run, current, filter = "All", listed = [], own = [], version, lines = new Map();
  const queries = new Map(); // by run
  const search = h("input", { type: "search", placeholder: "Search", "aria-label": "Search the records", oninput: applyFilter, onkeydown });
  const lineContainer = h(".lines", { role: "listbox", "aria-label": "Records" });
  const scroller = h(".scroller", { onscroll: paint, tabindex: -1 }, lineContainer);
  const empty = h("p.hint", { hidden: "" }, "No record matches.");
  const filters = choice("Which records", Object.keys(FILTERS), (name) => applyFilter((filter = name)));
  const element = h("section.list", null, h(".filters", null, filters, search), empty, scroller);

  function applyFilter() {
    const query = search.value.toLowerCase();
    const textOf = (record) => (record.text ??= strings(
      [record.summary.title, record.type, record.target, record.row, record.actor, record.metadata, record.data],
    ).toLowerCase());
    const matches = (record) => FILTERS[filter](record) && (!query || textOf(record).includes(query));
    own = run.records.filter(matches);
    // What went wrong in a child leaves no error in its parent, if the child carried on.
    const below = filter === "Errors" ? run.withDescendants().slice(1).flatMap((child) => child.failures.filter(matches)) : [];
    listed = [...own, ...below];
    version = viewer.version;
    queries.set(run, search.value);
    lineContainer.style.height = `${listed.length * LINE_HEIGHT}px`;
    empty.hidden = listed.length > 0;
    paint();
  }

  /** Enter goes to the next match and Shift+Enter to the one before, round and round. */
  function onkeydown({ key, shiftKey, isComposing }) {
    if (key !== "Enter" || isComposing || viewer.step(shiftKey ? -1 : 1)) return;
    const found = (own.length ? own : listed).at(shiftKey ? -1 : 0);
    if (found) select(found);
  }

  function select(record) {
    if (record.run === run) viewer.go(record.at);
    else viewer.open(record.run, record.at);
    viewer.revealDetail();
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
      { role: "option", tone: summary.tone, onclick: () => select(record) },
      h(".badge", null, icon(summary.icon)),
      h(".what", null, h("b", null, summary.title), record.run !== run ? chip(`in ${record.run.machine}`, "each")
        : target != null && [icon("move"), targetChip(record)]),
      h("time", null, formatDuration(record.time - run.records[0].time)),
      h(".preview", null, summary.text),
    );
  }

  /** A state named after the one it follows, such as `pay.retry`, is shown by its ending, which a cut would lose. */
  function targetChip(record) {
    const { source, target } = record;
    const isOwn = source != null && target.startsWith(`${source}.`);
    const element = chip(isOwn ? target.slice(source.length) : target, run.lookOf(record, target));
    element.title = target;
    element.classList.toggle("ending", isOwn);
    return element;
  }

  function reveal() {
    const top = (countUpTo(own, current.at) - 1) * LINE_HEIGHT;
    scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, top + 2 * LINE_HEIGHT - scroller.clientHeight), top - LINE_HEIGHT / 2);
    paint();
  }

  function show(shown, record) {
    const [isOther, hasMoved] = [shown !== run, record !== current];
    [run, current] = [shown, record];
    if (isOther) {
      search.value = queries.get(run) ?? "";
      lines = new Map();
      lineContainer.replaceChildren();
    }
    if (isOther || version !== viewer.version) applyFilter();
    if (hasMoved) reveal();
  }

  return { element, show, search, resize: () => current && reveal(), listed: () => own };
}
