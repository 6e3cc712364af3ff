// A window on a drawing that may be larger than it: zooming, panning, and a small map of the whole.
import { fill, h, hSvg } from "./dom.js";

const READABLE_SCALE = 1.1; // the smallest text in a drawing is 10 px
const [MAX_OPENING_SCALE, MIN_SCALE, MAX_SCALE] = [1.3, 0.1, 4];
const MAP_SIZE = 96;

const middleOf = ({ x, y, width, height }) => ({ x: x + width / 2, y: y + height / 2 });

export function viewport() {
  const stage = h(".stage", { onscroll: moveFrame, onwheel, onpointerdown, onpointermove });
  const [shapes, frame] = [hSvg("g"), hSvg("rect.frame")];
  const map = hSvg("svg.map", { "aria-hidden": "true", onpointerdown: jump, onpointermove: jump }, shapes, frame);
  let svg, chosenScale, scale = 1;

  const view = {
    stage,
    map,
    /** Whether the pointer has moved the drawing since it was pressed. */
    dragged: false,
    /** Whether the reader has chosen what is in view, since the last `reveal`. */
    moved: false,
    /** Show another machine's drawing. Returns the width that it needs to be read. */
    open(drawing) {
      [svg, chosenScale] = [drawing, undefined];
      return svg && svg.viewBox.baseVal.width * READABLE_SCALE;
    },
    /** `redraw` gives another drawing of the same machine. The state nearest the middle stays where it is. */
    replace(redraw) {
      const middle = middleOf(stage.getBoundingClientRect());
      const distance = ({ x, y }) => Math.hypot(x - middle.x, y - middle.y);
      const places = [...svg.querySelectorAll("g.state:not(.group)")].map((state) => [idOfState(state), middleOf(state.getBoundingClientRect())]);
      svg = redraw();
      [chosenScale, view.moved] = [scale, true];
      view.resize();
      const states = new Map([...svg.querySelectorAll("g.state:not(.group)")].map((state) => [idOfState(state), state]));
      const [id, before] = places.filter(([each]) => states.has(each)).sort((a, b) => distance(a[1]) - distance(b[1]))[0] ?? [];
      if (id) shift(before, middleOf(states.get(id).getBoundingClientRect()));
    },
    resize() {
      if (!svg) return;
      scale = chosenScale ?? Math.min(Math.max(fitScale(), READABLE_SCALE), MAX_OPENING_SCALE);
      svg.setAttribute("width", svg.viewBox.baseVal.width * scale);
      svg.setAttribute("height", svg.viewBox.baseVal.height * scale);
      moveFrame();
    },
    /** The point of the drawing that is at `fixed` stays there. */
    zoomBy(factor, fixed = middleOf(stage.getBoundingClientRect())) {
      if (!svg) return;
      const before = svg.getBoundingClientRect();
      [chosenScale, view.moved] = [Math.min(Math.max(scale * factor, MIN_SCALE), MAX_SCALE), true];
      view.resize();
      const after = svg.getBoundingClientRect();
      const grown = after.width / before.width;
      shift(fixed, { x: after.x + (fixed.x - before.x) * grown, y: after.y + (fixed.y - before.y) * grown });
    },
    fit: () => svg && view.zoomBy(fitScale() / scale),
    /** Bring these states into view. If they do not all fit, the last wins. */
    reveal(states) {
      view.moved = false;
      for (const state of states) state && scrollTo(state.getBoundingClientRect());
    },
    drawMap() {
      if (!svg) return fill(shapes);
      const { width, height } = svg.viewBox.baseVal;
      const [whole, longer] = [svg.getBoundingClientRect(), Math.max(width, height)];
      map.setAttribute("viewBox", `0 0 ${whole.width} ${whole.height}`);
      Object.assign(map.style, { width: `${(MAP_SIZE * width) / longer}px`, height: `${(MAP_SIZE * height) / longer}px` });
      fill(shapes, [...svg.querySelectorAll("g.state:not(.group)")].map((state) => {
        const box = state.getBoundingClientRect();
        const marks = ["seen", "here", "failing"].filter((mark) => state.classList.contains(mark));
        return hSvg(["rect", ...marks].join("."), { x: box.x - whole.x, y: box.y - whole.y, width: box.width, height: box.height });
      }));
      moveFrame();
    },
  };

  const fitScale = () => Math.min((stage.offsetWidth - 16) / svg.viewBox.baseVal.width, (stage.offsetHeight - 44) / svg.viewBox.baseVal.height);
  const shift = (wanted, now) => stage.scrollBy(now.x - wanted.x, now.y - wanted.y);

  function scrollTo(box) {
    const room = stage.getBoundingClientRect();
    // A margin of a fifth keeps the state's neighbours in view too.
    const overflow = (start, end, low, high) => Math.min(0, start - low - (high - low) / 5) || Math.max(0, end - high + (high - low) / 5);
    stage.scrollBy(overflow(box.left, box.right, room.left, room.right), overflow(box.top, box.bottom, room.top, room.bottom));
  }

  function moveFrame() {
    const [whole, room] = [svg?.getBoundingClientRect(), stage.getBoundingClientRect()];
    map.style.display = whole && (whole.width > room.width || whole.height > room.height) ? "" : "none";
    if (!whole?.width) return;
    const unit = map.viewBox.baseVal.width / whole.width;
    const [x, y] = [Math.max(0, room.x - whole.x), Math.max(0, room.y - whole.y)];
    const sides = { x, y, width: Math.min(room.width, whole.width - x), height: Math.min(room.height, whole.height - y) };
    for (const [name, value] of Object.entries(sides)) frame.setAttribute(name, Math.max(0, value * unit));
  }

  function jump(event) {
    if (event.buttons !== 1) return;
    const [small, whole] = [map.getBoundingClientRect(), svg.getBoundingClientRect()];
    const grown = whole.width / small.width;
    view.moved = true;
    shift(middleOf(stage.getBoundingClientRect()), { x: whole.x + (event.x - small.x) * grown, y: whole.y + (event.y - small.y) * grown });
  }

  /** Until the explorer has the focus, the wheel is left to scroll the page around it. A pinch comes with Ctrl. */
  function onwheel(event) {
    const isSideways = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (isSideways || !(event.ctrlKey || stage.getRootNode().activeElement)) return;
    event.preventDefault();
    view.zoomBy(2 ** (-event.deltaY / (event.deltaMode ? 12 : 400)), event);
  }

  function onpointerdown() {
    [view.dragged, view.moved] = [false, true];
  }

  function onpointermove(event) {
    if (event.buttons !== 1 || event.pointerType !== "mouse") return;
    view.dragged ||= Math.abs(event.movementX) + Math.abs(event.movementY) > 2;
    stage.scrollBy(-event.movementX, -event.movementY);
  }

  return view;
}

export const idOfState = (group) => [...group.classList].find((name) => /^[sx]_/.test(name));
