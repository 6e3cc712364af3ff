// The timeline: a run's states, calls and children, spaced evenly by record or to scale in time.
import { choice, fill, h, hSvg, icon, iconButton } from "./dom.js";
import { countUpTo } from "./journal.js";
import { builtInType, formatDuration, formatNumber } from "./labels.js";

const [GUTTER, MARGIN, TOP] = [66, 16, 8];

export function timelinePane(viewer) {
  let run, current, drawnKey, toScale = false, width = 0;
  const chart = hSvg("svg", { "aria-hidden": "true" });
  const [head, ahead] = [h(".playhead"), h(".ahead")];
  const track = h(".track", { role: "slider", tabindex: 0, "aria-label": "Record", "aria-valuemin": 1, onpointerdown: scrub, onpointermove: scrub }, chart, ahead, head);
  const counter = h(".place");
  const play = iconButton("play", "Play (Space)", viewer.play);
  const element = h("footer", null, h(
    ".transport", null,
    iconButton("first", "First record (Home)", () => viewer.go(0)),
    iconButton("back", "Previous record (←)", () => viewer.step(-1)),
    play,
    iconButton("next", "Next record (→)", () => viewer.step(1)),
    iconButton("last", "Last record (End)", () => viewer.go(Infinity)),
    counter,
    h(".keys", null, [["← →", "record"], ["⇧ ← →", "step"], ["E", "error"], ["Enter", "child"], ["U", "parent"]]
      .map(([key, what]) => h("span", null, h("kbd", null, key), what))),
    choice("The scale", ["By record", "By time"], (name) => {
      toScale = name === "By time";
      draw();
    }),
  ), track);

  const xAt = (share) => GUTTER + share * (width - GUTTER - MARGIN);
  // The last state has no end, and is given a little room.
  const usedShare = () => (toScale ? 0.96 : 1 - 1 / run.records.length);
  const xOf = (record) => xAt(usedShare() * (toScale ? record.elapsed / (run.last.elapsed || 1) : record.at / (run.records.length - 1 || 1)));

  function lanes() {
    const end = xAt(1);
    const states = run.entries.map((entry, n) =>
      [xOf(entry), run.entries[n + 1] ? xOf(run.entries[n + 1]) : end, run.lookOf(entry, entry.target), entry.target]);
    const notesOf = (type) => run.records.filter((record) => builtInType(record) === type && record.kind === "note");
    const calls = (type) => notesOf(type).map((record) =>
      [xOf(record), record.result ? xOf(record.result) : run.ended ? xOf(record) : end, (record.result ?? record).summary.tone]);
    // A child's id ends in "/SEQ.INDEX", where SEQ is the record that entered the state that started it.
    const startOf = (id) => xOf(run.records[parseInt(id.split("/").at(-1), 10) - 1] ?? run.last.entry);
    const children = [
      ...notesOf("ChildEnded").filter((record) => !record.data.spawn).map((record) => [xOf(record.entry), xOf(record), record.summary.tone]),
      ...run.records.filter((record) => record.detail.end_of).map((record) => [startOf(record.detail.end_of), xOf(record), record.summary.tone]),
      ...run.children.filter((child) => !child.ended).map((child) => [startOf(child.id), end, "each"]),
    ];
    const errors = run.failures.map((record) => [xOf(record) - 2, xOf(record) + 3, "failed"]);
    const verdicts = run.records.filter((record) => builtInType(record) === "Verdict").map((record) => [xOf(record) - 4, xOf(record) + 5, record.summary.tone]);
    const all = { State: states, Model: calls("LLMRequestSent"), Tools: calls("ToolCallRequested"), Children: children, Verdicts: verdicts, Failures: errors };
    return Object.entries(all).filter(([, spans]) => spans.length);
  }

  /** One path for each tone, with at most one bar to a pixel. */
  function bars(spans, y, height) {
    const paths = new Map();
    const labels = [];
    for (const [from, to, tone, label] of spans) {
      const [left, wide] = [Math.round(from), Math.max(2, Math.round(to) - Math.round(from) - 1)];
      if (!paths.has(tone)) paths.set(tone, new Set());
      const r = Math.min(3, wide / 2);
      const corner = (x, down) => `a${r},${r} 0 0 1 ${x * r},${down * r}`;
      paths.get(tone).add(`M${left + r},${y}h${wide - 2 * r}${corner(1, 1)}v${height - 2 * r}${corner(-1, 1)}h${2 * r - wide}${corner(-1, -1)}v${2 * r - height}${corner(1, -1)}z`);
      const letters = Math.floor((wide - 9) / 5.8);
      if (label && letters >= Math.min(5, label.length)) {
        labels.push(hSvg("text.name", { x: left + 7, y: y + 15, tone }, label.length > letters ? `${label.slice(0, letters - 1)}…` : label));
      }
    }
    const isTall = height > 10;
    return [[...paths].map(([tone, parts]) => hSvg(isTall ? "path.visit" : "path.bar", { tone, d: [...parts].join("") })), labels];
  }

  function axis(y) {
    const ticks = Math.max(1, Math.floor(width / 150));
    const shares = Array.from({ length: ticks + 1 }, (_, n) => n / ticks);
    const marks = toScale
      ? shares.map((share) => [xAt(share * usedShare()), share * run.last.elapsed])
      : [...new Set(shares.map((share) => run.records[Math.round(share * run.last.at)]))].map((record) => [xOf(record), record.elapsed]);
    return marks.map(([x, seconds]) => hSvg("text", { x, y, "text-anchor": x > width - 50 ? "end" : "middle" }, formatDuration(seconds)));
  }

  function draw() {
    width = track.clientWidth;
    drawnKey = cacheKey(run);
    let y = TOP;
    const rows = lanes().map(([name, spans], n) => {
      const [top, height] = [y, n ? 7 : 22];
      y += height + 6;
      return [
        hSvg("text", { x: GUTTER - 10, y: top + height / 2 + 3.5, "text-anchor": "end" }, name),
        n > 0 && hSvg("path.rail", { d: `M${GUTTER},${top + height / 2}H${xAt(1)}` }), bars(spans, top, height),
      ];
    });
    chart.setAttribute("height", y + 18);
    fill(chart, rows, axis(y + 10));
    movePlayhead();
  }

  function movePlayhead() {
    head.style.left = ahead.style.left = `${xOf(current)}px`;
    ahead.hidden = current === run.last;
    track.setAttribute("aria-valuemax", run.records.length);
    track.setAttribute("aria-valuenow", current.seq);
    track.setAttribute("aria-valuetext", `${current.seq}: ${current.summary.title}`);
    fill(counter, h("b", null, formatNumber(current.seq)), ` of ${formatNumber(run.records.length)}`);
  }

  function scrub(event) {
    if (event.buttons !== 1) return;
    track.setPointerCapture(event.pointerId);
    const x = event.clientX - track.getBoundingClientRect().left;
    const at = Math.max(0, countUpTo(run.records, x, xOf) - 1);
    const next = run.records[at + 1];
    viewer.go(next && xOf(next) - x < x - xOf(run.records[at]) ? at + 1 : at);
  }

  const cacheKey = (shown) => [shown.id, shown.status, shown.records.length, shown.children.length].join();

  function show(shown, record) {
    [run, current] = [shown, record];
    const label = viewer.playing ? "Pause (Space)" : "Play (Space)";
    if (play.title !== label) Object.assign(fill(play, icon(viewer.playing ? "pause" : "play")), { title: label, ariaLabel: label });
    if (drawnKey === cacheKey(run)) movePlayhead();
    else draw();
  }

  return { element, show, resize: () => run && width !== track.clientWidth && draw() };
}
