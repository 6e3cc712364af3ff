// Above the panes: which run this is, what it has used, and what it waits for.
import { answerControls } from "./answers.js";
import { STATUS_TONES } from "./detail.js";
import { chip, fill, h, icon, iconButton, paged } from "./dom.js";
import { requestOf } from "./requests.js";
import { count, formatDuration, formatNumber, formatTime } from "./labels.js";

const YEAR_10000 = 253402300800;

export function bannerPane(viewer) {
  const title = h("header.banner");
  const asks = h(".asks");
  const element = h("", null, title, asks);
  const theme = iconButton("theme", "Switch between light and dark", viewer.toggleTheme);
  const controlsOf = new WeakMap(); // by the record that began the wait, so that later records lose nothing that was typed
  let cards = new Map(), shownKey;

  function show(run) {
    const cacheKey = [run.id, viewer.version].join();
    if (cacheKey === shownKey) return;
    shownKey = cacheKey;
    const family = run.withDescendants();
    fill(title, h(".who", null, breadcrumbs(run), chip(run.status, STATUS_TONES[run.status]), run.degraded && chip("degraded", "degraded"),
      viewer.live && !run.ended && h("span.live", null, "live"),
      viewer.disconnected && h("span.chip", { tone: "failed", role: "status" }, "no kernel: run the cell again")), totals(run, family), theme);

    // A card is kept until its run changes, so that its buttons stay ready.
    const waiting = family.filter((member) => (member.held ? !member.parentRun?.held : member.status === "waiting" && member.takes.length));
    const leaves = waiting.filter((member) => !waiting.some((other) => other.parentRun === member));
    const previous = cards;
    cards = new Map();
    const items = paged(leaves, 10, (member) => {
      const key = [run.id, member.id, member.records.length, member.newerQueries].join();
      return cards.set(key, previous.get(key) ?? waitingCard(member, run)).get(key);
    });
    const gone = [...asks.children].filter((item) => !items.includes(item));
    for (const item of gone) item.remove();
    if (gone.length) viewer.actions.restartDelay(); // a scrolled list shifts even if the card was below
    for (const item of items) if (!item.isConnected) asks.append(item);
  }

  function breadcrumbs(run) {
    const before = run.parentRun ?? (run.fork && run.journal.runs.get(run.fork.run));
    const link = (other) => [h("button.crumb", { onclick: () => viewer.open(other) }, nameOf(other)), icon("next")];
    const trail = (other) => (other ? [trail(other.parentRun), link(other)] : []);
    const forks = [...run.journal.runs.values()].filter((other) => other.fork?.run === run.id && !other.parent);
    return [trail(before), h("h1", null, run.machine), h("code", null, run.id),
      forks.map((fork) => h("button.crumb", { onclick: () => viewer.open(fork) }, icon("fork"), fork.id))];
  }

  const nameOf = (run) => (run.parentRun ? run.machine : run.id);

  function totals(run, family) {
    const sum = (name) => family.reduce((total, member) => total + member.totals[name], 0);
    const item = (value, noun, tone) => value > 0 && h("", { tone }, h("b", null, formatNumber(value)), `${noun}${value === 1 ? "" : "s"}`);
    return h(
      ".figures", { title: family.length > 1 ? "With its child runs" : null },
      h("", null, h("b", null, formatDuration(run.last.elapsed)), "elapsed"),
      item(sum("models"), "model call"), item(sum("tokens"), "token"), item(sum("tools"), "tool call"),
      sum("cost") > 0 && h("", null, h("b", null, sum("cost").toPrecision(2)), "cost"), item(sum("failures"), "failure", "failed"),
    );
  }

  /** What the user has written that the run has not read. They may have changed their mind. */
  function newerQueries(run) {
    const queries = run.newerQueries;
    const line = (text) => h("li", null, h("b", null, "The user has written since: "), text);
    return queries.length > 0 && h("ul.newer", null, paged(queries, 5, line));
  }

  function waitingCard(run, inView) {
    const seen = () => ({ run: run.id, created: run.created, at: run.records.length });
    const { entry } = run.last;
    const needsSomeone = run.held || run.takes.includes("Approve") || run.takes.includes("Respond") || run.lookOf(entry, entry.target) === "escalate";
    const [tone, iconName] = needsSomeone ? ["escalate", "person"] : ["plain", "pause"];
    const card = (headline, body, ...controls) => h(".ask", { tone }, h(".badge", null, icon(iconName)),
      h(".request", null, h("b", null, headline), body), controls);
    if (run.held) {
      const repeats = run.fork.repeats;
      return card(repeats.length ? `Resuming this fork may repeat ${count(repeats.length, "effect")}` : "This fork is held", h("ul", null, paged(repeats, 5, (text) => h("li", null, text))),
        viewer.acts && viewer.actions.make("button.primary", null, () => ({ action: "resume", ...seen() }), "Resume"));
    }
    const until = run.deadline && run.deadline < YEAR_10000 ? `, until ${formatTime(run.deadline).slice(0, 16)} UTC` : "";
    const request = requestOf(run.takes, entry.data) || h("small", null, [entry.summary.title, entry.summary.text].filter(Boolean).join(" · "));
    if (viewer.acts && !controlsOf.has(entry)) controlsOf.set(entry, answerControls(run.forms ?? {}, seen, viewer.actions));
    return card(
      `${entry.target} waits for ${run.takes.join(" or ")}${until}`,
      [newerQueries(run), request],
      run !== inView && h("button", { onclick: () => viewer.open(run) }, "Open"),
      controlsOf.get(entry),
    );
  }

  return { element, show };
}
