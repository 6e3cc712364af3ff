// The machine's diagram, with the number of runs that are in each state now.
import { fill, h, hSvg, iconButton } from "../explorer/dom.js";
import { count, formatNumber } from "../explorer/labels.js";
import { redraw } from "./steady.js";

const MIN_FITTED_SCALE = 0.6; // a smaller scale than this scrolls instead
const TONES = { running: "working", waiting: "escalate", done: "done", failed: "failed", cancelled: "plain" };

/** `onpick(machine, state)` is called for a click on a state. */
export function machineMap(app, onpick) {
  const stage = h(".stage");
  const caption = h(".caption");
  const element = h("section.map", { "aria-label": "Where the runs are" }, stage, caption, h(".tools", null,
    iconButton("minus", "Zoom out", () => zoom(scale / 1.25)),
    iconButton("plus", "Zoom in", () => zoom(scale * 1.25)),
    iconButton("fit", "Show the whole machine", () => zoom(fitted()))));
  let name, machine, svg, badges, scale, userScale, counts, chosen;

  async function load(wanted) {
    [name, machine, svg] = [wanted, null, null];
    fill(stage, h("p.hint", null, "Drawing the machine…"));
    try {
      const { text } = await app.ask({ ask: "drawing", machine: wanted });
      if (name === wanted) draw(Object.values(JSON.parse(text).machines)[0]);
    } catch ({ message }) {
      if (name === wanted) fill(stage, h("p.hint", null, message, " ", h("button", { onclick: () => load(wanted) }, "Try again")));
    }
  }

  /** Recovery is folded, since its states hold a run only for moments. Their runs are counted on what they recover. */
  function draw(loaded) {
    machine = loaded;
    stage.innerHTML = machine.drawings.at(-1); // made by stateward.diagrams, which escapes all text
    svg = stage.querySelector("svg");
    svg.removeAttribute("style");
    svg.setAttribute("role", "group");
    svg.append((badges = hSvg("g.counts")));
    zoom(undefined);
    mark();
  }

  const fitted = () => Math.min((element.clientWidth - 16) / svg.viewBox.baseVal.width, (element.clientHeight - 76) / svg.viewBox.baseVal.height);

  function zoom(to) {
    if (!svg || !element.clientWidth) return;
    userScale = to && Math.min(Math.max(to, 0.1), 4);
    scale = userScale ?? Math.min(Math.max(fitted(), MIN_FITTED_SCALE), 1.3);
    svg.setAttribute("width", svg.viewBox.baseVal.width * scale);
    svg.setAttribute("height", svg.viewBox.baseVal.height * scale);
    badges.style.setProperty("--grow", Math.max(1, 1 / scale));
  }

  function mark() {
    if (!svg || !element.clientWidth) return;
    const placed = [];
    for (const group of svg.querySelectorAll("g.state")) {
      const states = machine.states.filter(({ id, look }) => group.classList.contains(id) && look !== "group");
      if (!states.length) continue;
      const here = counts.filter((n) => states.some((state) => state.name === n.state));
      const total = here.reduce((sum, n) => sum + n.runs, 0);
      const biggest = here.toSorted((a, b) => b.runs - a.runs)[0];
      const state = biggest?.state ?? states[0].name;
      group.classList.toggle("seen", total > 0);
      group.classList.toggle("here", states.some((each) => each.name === chosen));
      // A signpost repeats a state that is drawn elsewhere.
      if (placed.some((other) => other.state === state)) continue;
      Object.assign(group, { role: "button", tabIndex: total ? 0 : -1, ariaLabel: `${state}: ${count(total, "run")}`, ariaPressed: String(state === chosen) });
      group.dataset.state = state;
      if (total) placed.push({ state, total, tone: TONES[biggest.status], box: group.getBBox() });
    }
    redraw(badges, placed, () => placed.map(badge));
  }

  function badge({ total, tone, box }) {
    const text = formatNumber(total), half = 6.5 + 3.3 * text.length;
    return hSvg("g", { transform: `translate(${box.x + box.width - 6} ${box.y + 1})`, tone },
      hSvg("rect", { x: -half, y: -9.5, width: 2 * half, height: 19, rx: 9.5 }), hSvg("text", { y: 4 }, text));
  }

  function pick(event) {
    const state = event.target.closest("g.state")?.dataset.state;
    if (state === undefined || (event.type === "keydown" && ![" ", "Enter"].includes(event.key))) return;
    event.preventDefault();
    onpick(name, state);
  }
  stage.addEventListener("click", pick);
  stage.addEventListener("keydown", pick);
  new ResizeObserver(() => {
    zoom(userScale);
    mark();
  }).observe(element);

  return {
    element,
    /** `latest` are the counts of this machine, and `state` is the one that the list is limited to. */
    show(wanted, latest, state) {
      [counts, chosen] = [latest, state];
      element.hidden = wanted === undefined;
      const total = counts.reduce((sum, n) => sum + n.runs, 0);
      redraw(caption, [wanted, total], () => [h("b", null, wanted), ` · ${count(total, "run")}`, total > 0 && " · choose a state to list those in it"]);
      if (wanted !== name && wanted !== undefined) load(wanted);
      else mark();
    },
  };
}
