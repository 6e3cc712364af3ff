// The machine's diagram, with the run's path highlighted up to the selected record.
import { fill, h, hSvg, iconButton } from "./dom.js";
import { countUpTo } from "./journal.js";
import { formatNumber } from "./labels.js";

const MIN_READABLE_SCALE = 0.7; // a smaller scale than this scrolls instead
const AUTO_FOLD_STATES = 16; // states, above which recovery starts folded unless the run took a degraded state

export function diagramPane(viewer) {
  const stage = h(".stage");
  const fold = h("button", { onclick: () => refold(fold.getAttribute("aria-pressed") !== "true") }, "Fold recovery");
  const element = h("section.diagram", { "aria-label": "The machine" }, stage, h(
    ".tools", null, fold,
    iconButton("minus", "Zoom out", () => zoom(scale / 1.25)),
    iconButton("plus", "Zoom in", () => zoom(scale * 1.25)),
    iconButton("fit", "Show the whole machine", () => zoom(Math.min(...fitScales()))),
  ));
  let machine, svg, badges, userFold, userScale, scale = 1, current, dragged;
  const fellBack = () => machine.states.some((state) => state.look === "degraded" && current[0].visits.has(state.name));
  const isFolded = () => userFold ?? (machine.states.length > AUTO_FOLD_STATES && !fellBack());

  function draw() {
    stage.innerHTML = machine?.drawings.at(isFolded() ? -1 : 0) ?? ""; // made by stateward.diagrams, which escapes all text
    svg = stage.querySelector("svg");
    fold.hidden = !(machine?.drawings.length > 1);
    if (!svg) return fill(stage, h("p.hint", null, "The table that this record ran on is not here."));
    fold.setAttribute("aria-pressed", isFolded());
    svg.removeAttribute("style");
    svg.append((badges = hSvg("g.badges")));
    zoom(undefined);
  }

  function refold(value) {
    userFold = value;
    draw();
    show(...current);
  }

  function fitScales() {
    const { width, height } = svg.viewBox.baseVal;
    return [(element.clientWidth - 16) / width, (element.clientHeight - 44) / height];
  }

  function zoom(to) {
    if (!svg) return;
    userScale = to && Math.min(Math.max(to, 0.1), 4);
    scale = userScale ?? Math.min(Math.max(Math.min(...fitScales()), MIN_READABLE_SCALE), 1.3);
    svg.setAttribute("width", svg.viewBox.baseVal.width * scale);
    svg.setAttribute("height", svg.viewBox.baseVal.height * scale);
    reveal();
  }

  function reveal() {
    const here = svg.querySelector(".state.here")?.getBoundingClientRect();
    if (!here) return;
    const viewport = stage.getBoundingClientRect();
    const overflow = (start, end, low, high) => (start < low + 30 || end > high - 30 ? (start + end - low - high) / 2 : 0);
    stage.scrollBy(overflow(here.left, here.right, viewport.left, viewport.right), overflow(here.top, here.bottom, viewport.top, viewport.bottom));
  }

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
    current = [run, record];
    if (svg === undefined || machine !== run.machineAt(record)) {
      machine = run.machineAt(record);
      draw();
    }
    if (!svg) return;
    const times = countsUpTo(run, record.at);
    const here = machine.state(record.entry.target)?.id;
    const taken = machine.rowTaken(record)?.id;
    const refused = (record.detail.refused ?? []).map((label) => machine.row(record.source, label)?.id);
    const groups = [...svg.querySelectorAll("g.state, g.row, g.signpost")];
    const counted = [];
    for (const group of groups) {
      const classes = [...group.classList];
      const own = classes.find((name) => /^[sx]_/.test(name));
      group.classList.toggle("seen", classes.some((name) => times.get(name)));
      group.classList.toggle("here", classes.includes(here));
      group.classList.toggle("taken", classes.includes(taken));
      group.classList.toggle("refused", !classes.includes(taken) && refused.some((id) => classes.includes(id)));
      if (own && group.classList.contains("state") && times.get(own) > 1) counted.push([group, times.get(own)]);
    }
    fill(badges, counted.map(badge));
    reveal();
  }

  function badge([group, times]) {
    const { x, y, width } = group.getBBox();
    const text = `×${formatNumber(times)}`;
    const half = 5 + 2.8 * text.length;
    return hSvg("g", { transform: `translate(${x + width - 10} ${y + 1})` },
      hSvg("rect", { x: -half, y: -7.5, width: 2 * half, height: 15, rx: 7.5 }), hSvg("text", { y: 3.4 }, text));
  }

  /** A click on a state or an arrow goes to the next record that entered or took it. */
  stage.addEventListener("click", (event) => {
    const group = event.target.closest("g.state, g.row");
    if (!group || dragged) return;
    const [run, { at }] = current;
    const idOf = (record) => (group.classList.contains("row") ? machine.rowTaken(record) : machine.state(record.target))?.id;
    const found = run.records.filter((record) => record.kind !== "note" && group.classList.contains(idOf(record)));
    if (found.length) viewer.go((found.find((record) => record.at > at) ?? found[0]).at);
  });
  stage.addEventListener("pointerdown", () => (dragged = false));
  stage.addEventListener("pointermove", (event) => {
    if (event.buttons !== 1 || event.pointerType !== "mouse") return;
    dragged ||= Math.abs(event.movementX) + Math.abs(event.movementY) > 2;
    stage.scrollBy(-event.movementX, -event.movementY);
  });

  return { element, show, resize: () => zoom(userScale) };
}
