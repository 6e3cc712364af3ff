// A page of runs as a table, with a box to select each.
import { h, icon } from "../explorer/dom.js";
import { count, formatNumber, preview } from "../explorer/labels.js";
import { arrowKeys, redraw, steadyList } from "./steady.js";
import { ago, exactTime, formatCost, statusChip } from "./words.js";

const COLUMNS = [["run", "Run"], ["status", "Status"], ["place", "State"], ["by", "Actor"], ["cost", "Cost"], ["faults", "Failures"], ["when", "Updated"]];

export function runsTable(app, selection) {
  const body = arrowKeys(h("tbody"));
  const list = steadyList(body, (run) => `${run.created} ${run.id}`, row);
  const empty = h("");
  const table = h("table.runs", null,
    h("thead", null, h("tr", null, app.about.acts && h("th.tick", null, selection.boxForAll(list.items)),
      COLUMNS.map(([name, label]) => h(`th.${name}-cell`, { scope: "col" }, label)))),
    body);
  const scroller = h(".scroll", null, table, empty);
  let now, isMixed;

  function row(first) {
    let run = first;
    const link = app.runLink("a.id", run.id, run.parent && icon("child"), run.id);
    const about = h("small");
    const cells = Object.fromEntries(COLUMNS.map(([name]) => [name, h(`td.${name}-cell`)]));
    cells.run.append(link, about);
    const onclick = (event) => event.target.closest("a, .tick") || String(getSelection()) || link.click();
    const element = h("tr", { onclick }, app.about.acts && h("td.tick", null, selection.box(() => run)), Object.values(cells));
    const put = (cell, text, title) => redraw(cell, [text, title], () => h("span", { title }, text));
    function show(latest) {
      run = latest;
      const text = (isMixed ? [run.machine, run.first].filter(Boolean).join(" · ") : run.first) || run.machine;
      put(about, text, text);
      redraw(cells.status, [run.status, run.degraded, run.asks], () => statusChip(run));
      put(cells.place, run.state, `${run.state}, of ${run.machine}`);
      put(cells.by, run.actor, [run.actor, preview(run.metadata)].filter(Boolean).join("\n"));
      put(cells.cost, run.cost ? formatCost(run.cost) : run.tokens > 0 && `${formatNumber(run.tokens)} tok`, count(run.tokens, "token"));
      redraw(cells.faults, run.failures, () => run.failures > 0 && h("span.faults", { tone: "failed" }, icon("failure"), formatNumber(run.failures)));
      put(cells.when, ago(run.updated, now), exactTime(run.updated));
    }
    return { element, show };
  }

  return {
    element: h(".listing", null, scroller, list.notice),
    /** `ifEmpty()` draws what to say if there are no runs. */
    show(reply, isAsked, ifEmpty) {
      now = reply.now;
      isMixed = new Set(reply.runs.map((run) => run.machine)).size > 1;
      list.show(reply.runs, isAsked);
      table.hidden = !list.size;
      redraw(empty, [list.size > 0, app.view], () => !list.size && ifEmpty());
      if (isAsked) scroller.scrollTop = 0;
      selection.refresh();
    },
  };
}

/** Buttons for the pages of a list. The view's `after` says where a page starts. */
export function pager(app) {
  const earlier = new Map(); // for each page that has been turned to, the one before it
  let next;
  function forward() {
    if (!next) return;
    earlier.set(next, app.view.after);
    app.change({ after: next });
  }
  const backward = () => app.view.after && app.change({ after: earlier.get(app.view.after) });
  const buttons = [h("button", { onclick: backward }, icon("back"), "Newer"), h("button", { onclick: forward }, "Older", icon("next"))];
  const element = h(".pager", null, buttons);
  return {
    element,
    show(reply) {
      next = reply.next;
      buttons[0].ariaDisabled = String(!app.view.after);
      buttons[1].ariaDisabled = String(!next);
      element.hidden = !next && !app.view.after;
    },
  };
}
