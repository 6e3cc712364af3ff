// The card of a run that waits: what it asks, and the controls that answer it.
import { answerControls } from "./answers.js";
import { h, icon, paged } from "./dom.js";
import { YEAR_10000, count, formatTime } from "./labels.js";
import { requestOf, warningOf } from "./requests.js";

const controlsOfWait = new WeakMap(); // by the record that began the wait, so that a new card has what was typed

/** `run` is from a `Journal`. With no `actions` the card only reads, and with `onopen` it has an Open button. */
export function waitingCard(run, { actions, onopen }) {
  const seen = () => ({ run: run.id, created: run.created, at: run.records.length, queries: run.newerQueries });
  const { entry } = run.last;
  const needsSomeone = run.held || run.takes.includes("Approve") || run.takes.includes("Respond") || run.lookOf(entry, entry.target) === "escalate";
  const [tone, iconName] = needsSomeone ? ["escalate", "person"] : ["plain", "pause"];
  const card = (headline, body, ...controls) => h(".ask", { tone }, h(".badge", null, icon(iconName)),
    h(".request", null, h("b", null, headline), body), controls);
  if (run.held) {
    const { repeats } = run.fork;
    return card(
      repeats.length ? `Resuming this fork may repeat ${count(repeats.length, "effect")}` : "This fork is held",
      h("ul", null, paged(repeats, 5, (text) => h("li", null, text))),
      actions?.make("button.primary", null, () => ({ action: "resume", ...seen() }), "Resume"),
    );
  }
  const until = run.deadline && run.deadline < YEAR_10000 ? `, until ${formatTime(run.deadline).slice(0, 16)} UTC` : "";
  const isCall = entry.type === "ApprovalRequested";
  const { index, reason, ...call } = entry.data; // a call's index is the engine's own, and its reason is the warning
  const warning = isCall && reason;
  const request = requestOf(run.takes, isCall ? call : entry.data, run.entries) || h("small", null, [entry.summary.title, entry.summary.text].filter(Boolean).join(" · "));
  if (controlsOfWait.has(entry)) actions.watchAgain(controlsOfWait.get(entry));
  else if (actions) controlsOfWait.set(entry, answerControls(run.forms ?? {}, seen, actions));
  return card(
    `${entry.target} waits for ${run.takes.join(" or ")}${until}`,
    [warningOf(warning), unreadQueries(run), request],
    onopen && h("button", { onclick: onopen }, "Open"),
    controlsOfWait.get(entry),
  );
}

/** What the user has written that the run has not read. They may have changed their mind. */
function unreadQueries({ newerQueries: queries }) {
  const item = (text) => h("li", null, h("b", null, "The user has written since: "), text);
  return queries.length > 0 && h("ul.newer", null, paged(queries, 5, item));
}
