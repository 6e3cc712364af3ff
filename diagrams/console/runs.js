// The tab of runs: filters, the machine with the number of runs in each state, and the list.
import { fill, h } from "../explorer/dom.js";
import { formatNumber } from "../explorer/labels.js";
import { machineMap } from "./map.js";
import { selectionBar } from "./selection.js";
import { pager, runsTable } from "./table.js";
import { PERIODS, menu, nothing, starterBoxes } from "./words.js";

const STATUSES = ["", "running", "waiting", "done", "failed", "cancelled"];
const FILTERS = ["machine", "status", "state", "actor", "metadata", "within"];

export function runsTab(app) {
  let filter = {}, isAsked, counts = [];
  const narrow = (changes) => app.change({ ...changes, after: null });

  const statuses = STATUSES.map((status) => {
    const number = h("span.count");
    const label = status ? status[0].toUpperCase() + status.slice(1) : "All";
    return { status, number, button: h("button", { onclick: () => narrow({ status }) }, label, number) };
  });
  const machines = menu("Machine", (machine) => narrow({ machine, state: null }));
  const states = menu("State", (state) => narrow({ state }));
  const periods = menu("Updated", (within) => narrow({ within }));
  const boxes = starterBoxes(app);
  const clearAll = () => app.go({ tab: "runs" });
  const clear = h("button.plain", { onclick: clearAll }, "Clear");
  // A phone has room for the diagram or the list.
  const showDiagram = (isShown) => (diagram.ariaPressed = String(element.classList.toggle("shows-diagram", isShown)));
  const diagram = h("button.narrow", { "aria-pressed": "false", onclick: () => showDiagram() }, "Diagram");

  const map = machineMap(app, (machine, state) => narrow(state === filter.state ? { state: null } : { machine, state, status: null }));
  const selection = selectionBar(app, () => ({ ask: "runs", ...filter }), () => feed.start());
  const table = runsTable(app, selection);
  const pages = pager(app);
  const element = h("section.pane", { "aria-label": "Runs" },
    h(".bar-row", { role: "search" }, diagram,
      h(".choice", { role: "group", "aria-label": "Status" }, statuses.map(({ button }) => button)),
      machines.element, states.element, periods.element, boxes, clear),
    h(".split.runs-split", null, map.element, h(".column", null, table.element, h(".bar-row.foot", null, selection.element, pages.element))));

  function ifEmpty() {
    if (Object.keys(filter).length || app.view.after) return nothing("note", "No run matches", h("button", { onclick: clearAll }, "Show all runs"));
    const advice = app.about.acts ? ["They appear here as they start. You can ", app.link("a", () => ({ tab: "try" }), "try the machine"), " now."] : "They appear here as they start.";
    return nothing("start", "No runs yet", advice);
  }

  function showRuns(reply) {
    table.show(reply, isAsked, ifEmpty);
    pages.show(reply);
    isAsked = false;
  }

  /** The counts are of the whole store, so they are left off the buttons when a filter that they ignore is set. */
  function showCounts() {
    const tops = new Set([app.about.machine ?? [], counts.filter((n) => !n.child).map((n) => n.machine).sort()].flat());
    const known = [...new Set([...tops, ...counts.map((n) => n.machine).sort()])];
    const machine = filter.machine ?? counts.find((n) => n.state === filter.state && !tops.has(n.machine))?.machine ?? known[0];
    const listed = counts.filter((n) => (filter.machine ? n.machine === filter.machine : filter.state || !n.child) && (!filter.state || n.state === filter.state));
    for (const { status, number, button } of statuses) {
      const total = listed.reduce((sum, n) => sum + (!status || n.status === status ? n.runs : 0), 0);
      fill(number, !(filter.actor || filter.metadata || filter.within) && total > 0 && formatNumber(total));
      button.ariaPressed = String(status === (filter.status ?? ""));
    }
    machines.set([["", "All machines"], ...known.map((name) => [name, tops.has(name) ? name : `${name} (child)`])], filter.machine);
    const names = new Set(counts.filter((n) => !filter.machine || n.machine === filter.machine).map((n) => n.state));
    states.set([["", "Any state"], ...[...names].sort().map((name) => [name, name])], filter.state);
    map.show(machine, counts.filter((n) => n.machine === machine), filter.state);
  }

  const feed = app.poll(() => ({ ask: "runs", ...filter, after: app.view.after }), showRuns);
  const countFeed = app.poll(() => ({ ask: "counts" }), (reply) => {
    counts = reply.counts;
    showCounts();
  }, { rest: 20 }); // counting reads every run's head

  let page;
  return {
    element,
    enter(view) {
      const wanted = Object.fromEntries(FILTERS.filter((name) => view[name]).map((name) => [name, view[name]]));
      const isOtherFilter = JSON.stringify(wanted) !== JSON.stringify(filter);
      if (isOtherFilter) selection.clear();
      isAsked ||= isOtherFilter || page !== view.after;
      if (isOtherFilter) showDiagram(false);
      [filter, page] = [wanted, view.after];
      for (const input of boxes) input.value = filter[input.name] ?? "";
      periods.set([["", "Any time"], ...PERIODS], filter.within);
      clear.classList.toggle("unseen", !Object.keys(filter).length);
      showCounts();
      feed.start();
      countFeed.start();
    },
    leave() {
      feed.stop();
      countFeed.stop();
      selection.leave();
    },
  };
}
