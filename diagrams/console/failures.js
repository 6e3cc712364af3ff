// The tab of failures: each dependency's health, the causes, and the runs that one cause hit.
import { chip, fill, h, icon } from "../explorer/dom.js";
import { count, formatDuration, formatNumber } from "../explorer/labels.js";
import { selectionBar } from "./selection.js";
import { arrowKeys, focusFollowsChoice, redraw, steadyList } from "./steady.js";
import { pager, runsTable } from "./table.js";
import { PERIODS, ago, exactTime, menu, nothing } from "./words.js";

const DEFAULT_PERIOD = "86400";
const ENDINGS = { failed: ["failed", "failed"], handed_over: ["handed over", "failed"], escalated: ["escalated", "failed"], tool: ["tool failed", "tool"] };
const BREAKERS = { open: ["breaker open", "failed"], probing: ["probing", "retry"] };

export function failuresTab(app) {
  let within, cause, page, now, isNewPeriod, isOtherPage;

  const periods = menu("Period", (within) => app.change({ within, after: null }));
  const summary = h("span.hint");
  const health = h(".health", { role: "group", "aria-label": "Dependencies", tabindex: 0 });
  const items = arrowKeys(h(".entries"));
  const causes = steadyList(items, (item) => item.key, causeRow);
  const noCause = h("");
  const heading = h(".cause");
  const selection = selectionBar(app, () => ({ ask: "cause", within, cause }), () => runsFeed.start());
  const table = runsTable(app, selection);
  const pages = pager(app);
  const back = app.link("a.back.narrow", () => ({ tab: "failures", within: app.view.within }), icon("back"), "All causes");
  const hit = h(".column.chosen", null, back, heading, table.element, h(".bar-row.foot", null, selection.element, pages.element));
  focusFollowsChoice(items, hit, back, () => heading);
  const unchosen = h(".column.unchosen", null, nothing("failure", "Choose a cause", "Its runs are listed here, to look at or to try again together."));
  const split = h(".split.master", null, h(".listing.index", null, h(".scroll", null, items, noCause), causes.notice), hit, unchosen);
  const element = h("section.pane", { "aria-label": "Failures" }, h(".bar-row", null, periods.element, summary), health, split);

  const titleOf = ({ name, state, kind, code }) => `${name || state}: ${kind}${code ? ` (${code})` : ""}`;

  function causeRow({ key }) {
    const link = app.link("a.entry", () => ({ tab: "failures", within: app.view.within, cause: key }));
    function show(item) {
      link.ariaCurrent = key === cause ? "true" : null;
      redraw(link, [item, ago(item.last, now)], () => [
        h(".head", null, h("b", null, titleOf(item)), h("span.total", null, count(item.runs, "run"))),
        h(".line-of", null, item.message || "No message"),
        h(".tail", null, chip(...ENDINGS[item.what]), h("span", null, `${item.machine} · ${item.state}`), h("time", { title: exactTime(item.last) }, ago(item.last, now))),
      ]);
    }
    return { element: link, show };
  }

  function dependency({ dependency: name, breaker, calls, failures, failure_rate: rate, latency, p95, evidence, opened }) {
    const [word, tone] = BREAKERS[breaker] ?? (!calls ? ["no calls", "plain"] : failures ? [`${Math.max(1, Math.round(100 * rate))}% failed`, "retry"] : ["healthy", "done"]);
    const figure = (value, label) => h("", null, h("b", null, value), label);
    const time = (seconds) => (seconds == null ? "–" : formatDuration(seconds));
    return h(".dependency", { tone },
      h(".head", null, h("b", { title: name }, name), chip(word, tone)),
      h(".figures", null, figure(formatNumber(calls), "calls"), figure(formatNumber(failures), "failed"), figure(time(latency), "mean"), figure(time(p95), "p95")),
      h("small", { title: evidence }, opened != null && `Opened ${ago(opened, now)}: ${evidence}`));
  }

  function showCauses(reply) {
    now = reply.now;
    causes.show(reply.causes, isNewPeriod);
    isNewPeriod = false;
    fill(summary, reply.total > 0 && `${count(reply.total, "cause")}, the biggest ${reply.total > reply.causes.length ? reply.causes.length : "first"}`);
    redraw(noCause, causes.size, () => !causes.size && nothing("yes", "No failures", "No run failed, was escalated or had a tool fail in this period."));
    split.classList.toggle("bare", !causes.size && !cause);
    redraw(health, [reply.health, Math.floor(now / 10)], () => (reply.health.length ? reply.health.map(dependency)
      : h("p.hint", null, "No dependency has been called. Name one with ", h("code", null, '@state(dependency="…")'), " to see its health here.")));
  }

  function showRuns(reply) {
    const found = reply.cause;
    redraw(heading, found, () => found && [h("h2", null, titleOf(found)), h("p", { title: found.message }, found.message)]);
    table.show(reply, isOtherPage, () => nothing("yes", "No run has this failure now", "They have been dealt with, or it was before this period."));
    pages.show(reply);
    isOtherPage = false;
  }

  const feed = app.poll(() => ({ ask: "failures", within }), showCauses, { interval: () => 3000, rest: 20 });
  const runsFeed = app.poll(() => ({ ask: "cause", within, cause, after: page }), showRuns, { interval: () => 2000, rest: 20 });

  return {
    element,
    enter(view) {
      const period = view.within ?? DEFAULT_PERIOD;
      if (period !== within || view.cause !== cause) selection.clear();
      isNewPeriod ||= period !== within;
      isOtherPage ||= isNewPeriod || view.cause !== cause || view.after !== page;
      [within, cause, page] = [period, view.cause, view.after];
      periods.set([...PERIODS, ["all", "All time"]], within);
      [hit.hidden, unchosen.hidden] = [!cause, Boolean(cause)];
      element.classList.toggle("has-chosen", Boolean(cause));
      feed.start();
      if (cause) runsFeed.start();
      else runsFeed.stop();
    },
    leave() {
      feed.stop();
      runsFeed.stop();
      selection.leave();
    },
  };
}
