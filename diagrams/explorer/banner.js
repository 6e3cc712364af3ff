// Above the panes: which run this is, what it has used, and what it waits for.
import { waitingCard } from "./card.js";
import { STATUS_TONES } from "./detail.js";
import { chip, fill, h, icon, iconButton, paged } from "./dom.js";
import { formatDuration, formatNumber, isFailed } from "./labels.js";

export function bannerPane(viewer) {
  const title = h("header.banner");
  const asks = h(".asks");
  const failures = h(".failures");
  const element = h("", null, title, failures, asks);
  const theme = viewer.hasThemeButton && iconButton("theme", "Switch between light and dark", viewer.toggleTheme);
  let cards = new Map(), shownKey;

  function show(run) {
    const cacheKey = [run.id, viewer.version].join();
    if (cacheKey === shownKey) return;
    shownKey = cacheKey;
    const family = run.withDescendants();
    fill(title, h(".who", null, breadcrumbs(run), chip(run.status, STATUS_TONES[run.status]), run.degraded && chip("degraded", "degraded"),
      viewer.live && !run.ended && h("span.live", null, "live"),
      viewer.disconnected && h("span.chip", { tone: "failed", role: "status" }, "no kernel: run the cell again")), totals(run, family), theme);
    fill(failures, lastFailure(run, family));

    // A card is kept until its run changes, so that its buttons stay ready.
    const waiting = family.filter((member) => (member.held ? !member.parentRun?.held : member.status === "waiting" && member.takes.length));
    const leaves = waiting.filter((member) => !waiting.some((other) => other.parentRun === member));
    const previous = cards;
    cards = new Map();
    const items = paged(leaves, 10, (member) => {
      const key = [run.id, member.id, member.records.length, member.newerQueries].join();
      const options = { actions: viewer.acts ? viewer.actions : null, onopen: member !== run && (() => viewer.open(member)) };
      return cards.set(key, previous.get(key) ?? waitingCard(member, options)).get(key);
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
      sum("cost") > 0 && h("", null, h("b", null, sum("cost").toPrecision(2)), "cost"),
      item(family.flatMap((member) => member.failures).length, "failure", "failed"), item(sum("refusals"), "refusal", "retry"),
    );
  }

  /** The run opens at its end, which may be far from what went wrong. */
  function lastFailure(run, family) {
    const lasts = family.flatMap((member) => member.failures.slice(-1));
    const last = lasts.reduce((latest, failure) => (failure.time >= latest.time ? failure : latest), lasts[0]);
    if (!last) return null;
    const settled = verified(last);
    const isPast = settled || (run.status === "done" && !run.degraded && last.run.status === "done");
    const go = () => viewer.open(last.run, last.at);
    return h("button", { title: "Go to the last failure", tone: isPast ? "plain" : "failed", onclick: go }, icon("failure"),
      h("b", null, `${isPast ? "Earlier: " : ""}${last.summary.title}`), last.run !== run && chip(`in ${last.run.machine}`, "each"),
      h("span", null, settled ? `${settled.source} then confirmed that its work took effect.` : last.summary.text));
  }

  /** If a failure led to a verify state, and that found the work's result: the record that says so. */
  function verified({ run, at, target }) {
    if (!target?.endsWith(".verify")) return null;
    const next = run.records.slice(at + 1).find((record) => record.target != null);
    return next?.origin === "activity" && !isFailed(next) ? next : null;
  }

  return { element, show };
}
