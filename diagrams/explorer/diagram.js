// The machine's diagram, with the run's path highlighted up to the selected record.
import { fill, h, hSvg, iconButton } from "./dom.js";
import { countUpTo } from "./journal.js";
import { formatNumber } from "./labels.js";
import { idOfState, viewport } from "./viewport.js";

const AUTO_FOLD_STATES = 16; // states, above which recovery starts folded

export function diagramPane(viewer) {
  const view = viewport();
  const { stage } = view;
  const fold = h("button", { onclick: () => refold(fold.getAttribute("aria-pressed") !== "true") }, "Fold recovery");
  const element = h("section.diagram", { "aria-label": "The machine" }, stage, view.map, h(
    ".tools", null, fold,
    iconButton("minus", "Zoom out", () => view.zoomBy(1 / 1.25)),
    iconButton("plus", "Zoom in", () => view.zoomBy(1.25)),
    iconButton("fit", "Show the whole machine", view.fit),
  ));
  let machine, svg, badges, userFold, current;
  const isFolded = () => userFold ?? machine.states.length > AUTO_FOLD_STATES;

  function draw() {
    stage.innerHTML = machine?.drawings.at(isFolded() ? -1 : 0) ?? ""; // made by stateward.diagrams, which escapes all text
    svg = stage.querySelector("svg");
    fold.hidden = !(machine?.drawings.length > 1);
    if (!svg) {
      fill(stage, h("p.hint", null, "The table that this record ran on is not here."));
      return null;
    }
    fold.setAttribute("aria-pressed", isFolded());
    svg.removeAttribute("style");
    svg.append((badges = hSvg("g.badges")));
    return svg;
  }

  function refold(value) {
    userFold = value;
    view.replace(draw);
    show(...current);
  }

  const reveal = () => view.reveal([...svg.querySelectorAll(".state.failing"), svg.querySelector(".state.here")]);

  /** How often each state had been entered, and each row taken, up to a record. Keyed by id. */
  function countsUpTo(run, at) {
    const times = new Map(machine.rows.map((row) => [row.id, run.timesTaken(row, at)]));
    for (const { id, name, ancestors } of machine.states) {
      const visits = countUpTo(run.visits.get(name) ?? [], at);
      if (!visits) continue;
      times.set(id, visits);
      for (const group of ancestors) times.set(group, 1);
    }
    return times;
  }

  function show(run, record) {
    const isOtherRecord = record !== current?.[1];
    current = [run, record];
    if (svg === undefined || machine !== run.machineAt(record)) {
      machine = run.machineAt(record);
      // A narrow drawing leaves the rest of the width to the other panes.
      element.parentElement.style.setProperty("--drawing", `${(view.open(draw()) ?? 0) + 48}px`);
      view.resize();
    }
    if (!svg) return;
    const times = countsUpTo(run, record.at);
    const here = machine.state(record.entry.target)?.id;
    const taken = machine.rowTaken(record)?.id;
    const refused = (record.detail.refused ?? []).map((label) => machine.row(record.source, label)?.id);
    const failing = new Set(run.failures.filter((failure) => failure.at <= record.at).map((failure) => machine.state(failure.source)?.id));
    const groups = [...svg.querySelectorAll("g.state, g.row, g.signpost")];
    const counted = [];
    for (const group of groups) {
      const classes = [...group.classList];
      const own = idOfState(group);
      group.classList.toggle("seen", classes.some((name) => times.get(name)));
      group.classList.toggle("here", classes.includes(here));
      group.classList.toggle("failing", own != null && failing.has(own));
      group.classList.toggle("taken", classes.includes(taken));
      group.classList.toggle("refused", !classes.includes(taken) && refused.some((id) => classes.includes(id)));
      if (own && group.classList.contains("state") && times.get(own) > 1) counted.push([group, times.get(own)]);
    }
    fill(badges, counted.map(badge), [...svg.querySelectorAll(".state.failing")].map(failureMark));
    if (isOtherRecord) reveal();
    view.drawMap();
  }

  function badge([group, times]) {
    const { x, y, width } = group.getBBox();
    const text = `×${formatNumber(times)}`;
    const half = 5 + 3 * text.length;
    return hSvg("g", { transform: `translate(${x + width - 10} ${y + 1})` },
      hSvg("rect", { x: -half, y: -7.5, width: 2 * half, height: 15, rx: 7.5 }), hSvg("text", { y: 3.4 }, text));
  }

  function failureMark(group) {
    const { x, y } = group.getBBox();
    return hSvg("g.failure", { transform: `translate(${x + 3} ${y + 3})` }, hSvg("circle", { r: 7.5 }), hSvg("text", { y: 3.6 }, "!"));
  }

  /** A click on a state or an arrow goes to the next record that entered or took it. */
  stage.addEventListener("click", (event) => {
    const group = event.target.closest("g.state, g.row");
    if (!group || view.dragged) return;
    const [run, { at }] = current;
    const idOf = (record) => (group.classList.contains("row") ? machine.rowTaken(record) : machine.state(record.target))?.id;
    const found = run.records.filter((record) => record.kind !== "note" && group.classList.contains(idOf(record)));
    if (found.length) viewer.go((found.find((record) => record.at > at) ?? found[0]).at);
  });

  function resize() {
    view.resize();
    if (svg && !view.moved) reveal();
  }

  return { element, show, resize };
}
