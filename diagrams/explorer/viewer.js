// The explorer: which record of which run is in view, and the keys that change that.
import { actionButtons } from "./action.js";
import { bannerPane } from "./banner.js";
import { detailPane } from "./detail.js";
import { diagramPane } from "./diagram.js";
import { fill, h, iconButton } from "./dom.js";
import { Journal } from "./journal.js";
import { FILTERS, listPane } from "./list.js";
import { timelinePane } from "./timeline.js";

const PLAY_INTERVAL_MS = 600; // how long each record is shown when playing

/**
 * `act` carries a request to an agent, and returns a promise. Without one, the explorer only reads.
 * `hasThemeButton` is false in a page that has one of its own.
 */
export function mount(host, act, { hasThemeButton = true } = {}) {
  const journal = new Journal();
  const lastViewed = new Map();
  let run, at = 0, timer;

  const viewer = {
    acts: Boolean(act),
    hasThemeButton,
    live: false,
    /** Whether it was live, and has lost its kernel. */
    disconnected: false,
    playing: false,
    version: 0,
    actions: actionButtons(act, (text) => viewer.showError(text)),
    update(text) {
      const isAtEnd = !run || (at === run.last.at && !run.ended);
      journal.update(text);
      run ??= journal.runs.values().next().value;
      viewer.version += 1;
      viewer.go(isAtEnd ? Infinity : at);
    },
    /** Turn to a run, at the record with the index `to`, or else where the reader left it. */
    open(other, to) {
      if (typeof other === "string") other = journal.runs.get(other);
      if (!other) return;
      lastViewed.set(run, at === run.last.at ? Infinity : at);
      run = other;
      viewer.go(to ?? lastViewed.get(run) ?? Infinity);
      root.focus({ preventScroll: true });
      if (to != null) viewer.revealDetail();
    },
    go(to) {
      at = Math.min(Math.max(to, 0), run.last.at);
      const focused = shadow.activeElement;
      for (const pane of panes) pane.show(run, run.records[at]);
      if (focused && !shadow.activeElement) (focused.isConnected ? focused : root).focus({ preventScroll: true });
    },
    /** On a narrow screen the record's details are below the list, and out of view. */
    revealDetail() {
      const below = detail.element.getBoundingClientRect().top - main.getBoundingClientRect().top;
      if (main.scrollHeight > main.clientHeight) main.scrollBy(0, Math.max(0, below - main.clientHeight / 2));
    },
    /** Go to the next or previous listed record. */
    step(by, wanted = FILTERS.All) {
      const found = by > 0
        ? list.listed().find((record) => record.at > at && wanted(record))
        : list.listed().findLast((record) => record.at < at && wanted(record));
      if (found) viewer.go(found.at);
      return found;
    },
    play() {
      clearInterval(timer);
      viewer.playing = !viewer.playing;
      if (viewer.playing) timer = setInterval(() => viewer.step(1) || viewer.play(), PLAY_INTERVAL_MS);
      viewer.go(viewer.playing && at === run.last.at ? 0 : at);
    },
    showError(text) {
      notice.hidden = !text;
      fill(notice, h("span", null, text), iconButton("no", "Dismiss", () => (viewer.showError(""), viewer.focus())));
    },
    setTheme(theme) {
      root.style.colorScheme = theme || "light dark";
    },
    toggleTheme() {
      const theme = root.style.colorScheme;
      const isDark = theme === "dark" || (theme !== "light" && matchMedia("(prefers-color-scheme: dark)").matches);
      viewer.setTheme(isDark ? "light" : "dark");
    },
    focus: () => root.focus(),
    close() {
      clearInterval(timer);
      viewer.actions.close();
      sizes.disconnect();
    },
  };

  const stepper = (by) => (event) => viewer.step(by, event.shiftKey ? FILTERS.Steps : FILTERS.All);
  const KEYS = new Map(Object.entries({
    ArrowLeft: stepper(-1), ArrowUp: stepper(-1), ArrowRight: stepper(1), ArrowDown: stepper(1),
    Home: () => viewer.go(0),
    End: () => viewer.go(Infinity),
    e: () => viewer.step(1, FILTERS.Errors) || firstError(),
    E: () => viewer.step(-1, FILTERS.Errors),
    u: () => viewer.open(run.parentRun),
    Enter: () => viewer.open(run.childrenAt(run.records[at])[0]),
    " ": viewer.play,
    "/": () => list.search.focus(),
  }));

  function firstError() {
    const found = run.records.find(FILTERS.Errors) ?? run.withDescendants().flatMap((member) => member.failures)[0];
    if (found) viewer.open(found.run, found.at);
  }

  function onkeydown(event) {
    const { key, target } = event;
    const isForControl = target.matches("input, select, textarea") || (target.matches("button, summary") && [" ", "Enter"].includes(key));
    if (isForControl || event.ctrlKey || event.metaKey || event.altKey || !KEYS.has(key)) return;
    event.preventDefault();
    event.stopPropagation();
    KEYS.get(key)(event);
  }

  const panes = [bannerPane, diagramPane, listPane, detailPane, timelinePane].map((make) => make(viewer));
  const [banner, diagram, list, detail, timeline] = panes;
  const notice = h(".notice", { role: "alert", tone: "failed", hidden: "" });
  const main = h("main", null, diagram.element, list.element, detail.element);
  const root = h(".explorer", { tabindex: 0, onkeydown }, banner.element, notice, main, timeline.element);
  // A shadow root keeps the page's styles out and these in. page.py defines `STYLE` when it bundles the modules.
  const shadow = host.attachShadow({ mode: "open" });
  shadow.append(h("style", null, STYLE), root);
  const sizes = new ResizeObserver(() => {
    for (const pane of panes) pane.resize?.();
    if (run) viewer.go(at);
  });
  sizes.observe(diagram.element);
  return viewer;
}
