// The dialog for one action on many runs: choose it, confirm the count, and read each run's result.
import { chip, fill, h, iconButton, paged } from "../explorer/dom.js";
import { schemaForm } from "../explorer/form.js";
import { count, formatNumber } from "../explorer/labels.js";

const BATCH = 25; // runs in one request, so that progress shows and a stop takes effect
const RESULTS = {
  error: ["error", "failed"],
  unknown: ["not known", "failed"],
  still_failing: ["still failing", "failed"],
  left_out: ["left out", "retry"],
  refused: ["refused", "retry"],
  moved: ["moved on", "retry"],
  unsent: ["not sent", "plain"],
  done: ["done", "done"],
};
const REASON = { properties: { reason: { type: "string", title: "Reason", default: "" } } };

/** `runs` are `{ id, created, at }` as the reader saw them. `onActed` is called once anything may have been sent. */
export function actOnMany(app, runs, onActed) {
  let isRunning = false, isStopped = false;
  const actions = app.actionButtons(perform);
  const heading = h("h2", null, `Act on ${count(runs.length, "run")}`);
  const content = h(".scroll", null, h("p.hint", null, "Reading what they take…"));
  function onclose() {
    isStopped = true;
    actions.close();
    dialog.remove();
  }
  /** While it is acting this only stops it, so that the results are not lost. */
  function oncancel(event) {
    event.preventDefault();
    if (isRunning) isStopped = true;
    else dialog.close();
  }
  const dialog = h("dialog", { "aria-label": "Act on many runs", onclose, oncancel }, h(".head", null, heading, iconButton("no", "Close", oncancel)), content);

  /** Each choice has the ids of the runs that it applies to. The others are left alone. */
  function offer({ choices, moved }) {
    const forms = choices.map(formFor);
    const option = (choice, n) => h("label.option", null,
      h("input", { type: "radio", name: "action", disabled: choice.ids.length ? null : "", onchange: () => forms.forEach((form, other) => (form.hidden = other !== n)) }),
      h("", null, h("b", null, choice.event ? `Send ${choice.event}` : choice.action === "cancel" ? "Cancel the runs" : "Resume the runs"), h("small", null, choice.about),
        choice.left_out?.length > 0 && h(".callout", { tone: "retry" }, `${choice.left_out.join(" ")} Answer those one at a time, in the inbox.`)),
      h("span.hint", null, `${formatNumber(choice.ids.length)} of ${formatNumber(runs.length)}`));
    fill(content,
      moved > 0 && h(".callout", { tone: "retry" }, `${count(moved, "run")} moved on after being selected, and will be left alone.`),
      choices.length ? h(".options", { role: "radiogroup", "aria-label": "Action" }, choices.map(option))
        : h("p", null, "Nothing can be sent to these runs. One that has ended can be tried again as a fork: open it, and fork it at its failure."),
      forms);
    content.querySelector("input:enabled")?.focus();
  }

  function formFor(choice) {
    const { action, event, ids } = choice;
    const label = event ? `Send ${event} to ${count(ids.length, "run")}` : `${action === "cancel" ? "Cancel" : "Resume"} ${count(ids.length, "run")}`;
    const request = (data) => data && { label, action, event, data, ids: new Set(ids) };
    const button = (read) => actions.make(action === "cancel" ? "button.primary.danger" : "button.primary", null, () => request(read()), label);
    const form = schemaForm(choice.schema ?? (action === "cancel" ? REASON : { properties: {} }), { label, button });
    form.hidden = true;
    return form;
  }

  async function perform({ label, ids, ...request }) {
    const left = runs.filter((run) => ids.has(run.id)), results = [];
    await app.act({ ask: "many", ...request, runs: [] }); // a bad event is refused here, while its form is still on show
    const progress = h("progress", { max: left.length, value: 0, "aria-label": "Progress" });
    const stop = h("button", { onclick: () => (isStopped = true) }, "Stop");
    fill(heading, label);
    fill(content, h(".progress", null, progress, stop));
    stop.focus();
    isRunning = true;
    while (left.length && !isStopped) {
      const batch = left.splice(0, BATCH);
      try {
        results.push(...(await app.act({ ask: "many", ...request, runs: batch })).results);
      } catch ({ message }) {
        results.push(...batch.map(({ id }) => ({ id, result: "unknown", message })));
        isStopped = true;
      }
      progress.value = results.length;
    }
    isRunning = false;
    report([...results, ...left.map(({ id }) => ({ id, result: "unsent" }))]);
    onActed();
  }

  /** Those that need another look come first. */
  function report(results) {
    const groups = Object.entries(RESULTS).map(([name, look]) => [look, results.filter(({ result }) => result === name)]).filter(([, some]) => some.length);
    const line = ({ id, result, message, status, state }) => h("li", null,
      app.runLink("a.id", id, id), chip(...RESULTS[result]), h("span", null, message || (status && `now ${status} in ${state}`)));
    const close = h("button", { onclick: () => dialog.close() }, "Done");
    fill(content,
      h(".figures", { role: "status" }, groups.map(([[word, tone], some]) => h("", { tone }, h("b", null, formatNumber(some.length)), word)), close),
      h("ul.results", null, paged(groups.flatMap(([, some]) => some), 50, line)));
    close.focus();
  }

  app.ask({ ask: "choices", runs }).then(offer, ({ message }) => fill(content, h(".callout", { tone: "failed" }, message || "No reply came. Close this, and try again.")));
  return dialog;
}
