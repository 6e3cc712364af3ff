// The machine in outline: with the number of runs that are in each state now, or with the path of one run.
import { fill, h, hSvg, iconButton } from "../explorer/dom.js";
import { count, formatNumber } from "../explorer/labels.js";
import { viewport } from "../explorer/viewport.js";
import { redraw } from "./steady.js";

const MIN_FITTED_SCALE = 0.55; // a machine that fits only below this scale scrolls instead

/** `onpick(machine, state)` is called for a click on a state that has its count. */
export function machineMap(app, onpick) {
  const view = viewport();
  const { stage } = view;
  const caption = h(".caption");
  const element = h("section.places", { "aria-label": "Where the runs are" }, stage, caption, h(".tools", null,
    iconButton("minus", "Zoom out", () => view.zoomBy(1 / 1.25)),
    iconButton("plus", "Zoom in", () => view.zoomBy(1.25)),
    iconButton("fit", "Show the whole machine", view.fit)));
  let name, states, svg, badges, counts, chosen, path;

  async function load(wanted) {
    [name, svg] = [wanted, null];
    view.open(null);
    fill(stage, h("p.hint", null, "Drawing the machine…"));
    try {
      const reply = await app.ask({ ask: "drawing", machine: wanted });
      if (name === wanted) draw(reply);
    } catch ({ message }) {
      if (name === wanted) fill(stage, h("p.hint", null, message, " ", h("button", { onclick: () => load(wanted) }, "Try again")));
    }
  }

  function draw(reply) {
    states = reply.states;
    stage.innerHTML = reply.svg; // made by stateward.diagrams, which escapes all text
    svg = stage.querySelector("svg");
    svg.removeAttribute("style");
    svg.setAttribute("role", "group");
    svg.append((badges = hSvg("g.counts")));
    layOut();
  }

  function layOut() {
    if (!svg || !element.clientWidth) return;
    view.open(svg);
    view.resize();
    const scale = () => svg.getBoundingClientRect().width / svg.viewBox.baseVal.width;
    const opening = scale();
    view.fit();
    view.zoomBy(Math.min(Math.max(scale(), MIN_FITTED_SCALE), opening) / scale());
    mark();
    view.reveal([...svg.querySelectorAll(".state.seen"), svg.querySelector(".state.here")]);
  }

  function mark() {
    if (!svg || !element.clientWidth) return;
    if (path) markPath();
    else markCounts();
  }

  function markPath() {
    const seen = new Set(path.flatMap(({ state, row }) => [state, row])), last = path.at(-1);
    const before = svg.querySelector(".state.here");
    for (const { classList } of svg.querySelectorAll("g.state, g.row, g.signpost")) {
      classList.toggle("seen", last ? [...classList].some((id) => seen.has(id)) : classList.contains("state"));
      classList.toggle("here", classList.contains(last?.state));
      classList.toggle("taken", classList.contains(last?.row));
    }
    if (before !== svg.querySelector(".state.here")) view.reveal([svg.querySelector(".state.here")]);
  }

  function markCounts() {
    const placed = [];
    for (const group of svg.querySelectorAll("g.state")) {
      // A shape also stands for the retries that are folded into it.
      const own = states.filter(({ id }) => group.classList.contains(id));
      if (!own.length) continue;
      const here = counts.filter((n) => own.some((state) => state.name === n.state));
      const total = here.reduce((sum, n) => sum + n.runs, 0);
      const state = own.find(({ name }) => name === here.toSorted((a, b) => b.runs - a.runs)[0]?.state) ?? own[0];
      const isChosen = own.some(({ name }) => name === chosen);
      group.classList.toggle("seen", total > 0 || !counts.length);
      group.classList.toggle("here", isChosen);
      group.dataset.state = isChosen ? chosen : state.name;
      Object.assign(group, { role: "button", tabIndex: total ? 0 : -1, ariaLabel: `${state.name}: ${count(total, "run")}`, ariaPressed: String(isChosen) });
      const { x, y, width } = group.getBBox();
      if (total) placed.push({ total, tone: state.look, x: x + width - 2, y });
    }
    redraw(badges, placed, () => placed.map(badge));
  }

  function badge({ total, tone, x, y }) {
    const text = formatNumber(total), half = 6.5 + 3.5 * text.length;
    return hSvg("g", { transform: `translate(${x} ${y})`, tone },
      hSvg("rect", { x: -half, y: -10, width: 2 * half, height: 20, rx: 10 }), hSvg("text", { y: 4.3 }, text));
  }

  function pick(event) {
    const state = event.target.closest("g.state")?.dataset.state;
    if (state === undefined || (event.type === "click" ? view.dragged : ![" ", "Enter"].includes(event.key))) return;
    event.preventDefault();
    onpick?.(name, state);
  }
  stage.addEventListener("click", pick);
  stage.addEventListener("keydown", pick);
  new ResizeObserver(layOut).observe(element);

  return {
    element,
    /** `latest` are the counts of this machine, and `state` is the one that the list is limited to. */
    show(wanted, latest, state) {
      [counts, chosen] = [latest, state];
      element.hidden = wanted === undefined;
      const total = counts.reduce((sum, n) => sum + n.runs, 0);
      redraw(caption, [wanted, total], () => [h("b", null, wanted), total > 0 && ` · ${count(total, "run")} · choose a state to list them`]);
      if (wanted !== name && wanted !== undefined) load(wanted);
      else mark();
    },
    /** Each of `steps` has the classes of the `row` that a record took, and of the `state` that it led to. */
    follow(wanted, steps) {
      path = steps;
      if (wanted !== name) load(wanted);
      else mark();
    },
  };
}
