// The pane that shows the selected record in full.
import { chip, collapsible, fill, h, icon, paged } from "./dom.js";
import { enterClicks } from "./form.js";
import { conversation, fields, message, prose, tree } from "./values.js";
import { builtInType, count, formatDuration, formatNumber, formatTime, isBookkeeping, isFailed, parse, scoreText } from "./labels.js";

export const STATUS_TONES = { running: "working", waiting: "escalate", done: "done", failed: "failed", cancelled: "plain" };
const [REPLY, RESULT] = ["Another reply", "Another result, as JSON or text"];
const RESULTS = { LLMResponseReceived: REPLY, LLMRequestFailed: REPLY, ToolCallSucceeded: RESULT, ToolCallFailed: RESULT };
const RECORD_FIELDS = ["seq", "time", "kind", "type", "source", "target", "row", "origin", "cause", "actor", "key", "metadata", "fingerprint", "detail", "data"];

export function detailPane(viewer) {
  const element = h("section.detail", { "aria-label": "The record", tabindex: 0 });
  let shownKey;
  function show(run, record) {
    const children = run.childrenAt(record);
    // Drawing again would close what the reader has opened.
    const cacheKey = [run.id, record.seq, record.result?.seq, viewer.acts, children.map((child) => child.records.length)].join();
    if (cacheKey === shownKey) return;
    shownKey = cacheKey;
    const raw = () => tree(Object.fromEntries(RECORD_FIELDS.filter((name) => name in record).map((name) => [name, record[name]])));
    fill(
      element,
      heading(viewer, run, record),
      body(run, record),
      viewer.acts && changeForm(viewer, run, record),
      rowsTried(run, record),
      section("Child runs", paged(children, 20, (child) => childLink(viewer, child))),
      section("Hooks", hooks(run, record)),
      section("Timers set", (record.detail.timers ?? []).map((timer) => timerLine(timer, record))),
      section("Metadata", record.metadata && tree(record.metadata)),
      collapsible("The record as written", raw),
    );
    element.scrollTop = 0;
  }
  return { element, show };
}

function section(title, ...content) {
  return content.flat(Infinity).some(Boolean) && h("section", null, h("h3", null, title), content);
}

function line(iconName, tone, text, note) {
  return h(".line", { tone }, icon(iconName), h("", null, h("span", null, text), note && h("small", null, note)));
}

function heading(viewer, run, record) {
  const stateChip = (name) => name != null && chip(name, run.lookOf(record, name));
  const retries = record.summary.tone === "failed" || (record === run.last && run.status === "failed");
  const from = retries ? run.before(record) : record;
  const fork = () => ({ action: "fork", run: run.id, created: run.created, at: from.seq });
  const forkHelp = retries ? `Copy the run up to record ${from.seq}, and do ${from.target} again` : "Copy the run up to this record, and carry on";
  return h(
    "header",
    null,
    h(".title", { tone: record.summary.tone }, h(".badge", null, icon(record.summary.icon)), h("h2", null, record.summary.title),
      viewer.acts && !run.parent && viewer.actions.make("button", { title: forkHelp }, fork, icon("fork"), retries ? "Fork and retry" : "Fork")),
    h(".route", null, record.target == null && "in", stateChip(record.source), record.target != null && icon("move"), stateChip(record.target),
      record.actor && h("span", null, `${record.kind === "note" ? "by" : "sent by"} ${record.actor}`),
      record.detail.sent_by != null && h("span", null, `sent by run ${record.detail.sent_by}`),
      record.detail.replaces && chip(`replaces the original's record ${record.detail.replaces}`, "retry")),
    h("small", null, `Record ${formatNumber(record.seq)} · ${formatTime(record.time)}`),
  );
}

/** A box for what a fork should have in place of this record, or of the result that is shown with it. */
function changeForm(viewer, run, shown) {
  const record = shown.kind === "note" ? shown.result ?? shown : shown;
  const placeholder = record.kind === "note" ? RESULTS[builtInType(record)] : record.kind !== "late" && "Another event: Name {fields as JSON}";
  if (!placeholder) return null;
  const value = h("input", { placeholder, "aria-label": "Replacement" });
  const hold = h("input", { type: "checkbox" });
  const request = () => ({ action: "fork", run: run.id, created: run.created, at: record.seq, replace: value.value, hold: hold.checked });
  const button = viewer.actions.make("button", { disabled: "" }, request, icon("fork"), "Replace");
  const enable = () => void (button.disabled = !value.value);
  value.addEventListener("input", enable);
  value.addEventListener("keydown", enterClicks(button));
  return section("What if, in a new run", h(".answers.change", null, value, h("label", null, hold, "Hold"), button));
}

function body(run, record) {
  const { data, summary } = record;
  const [intent, result] = record.intent || "seconds" in data ? [record.intent, record] : [record, record.result];
  if (summary.icon === "model") return modelCall(run, intent, result);
  if (summary.icon === "tool") return toolCall(intent, result);
  if (summary.icon === "hook" || isBookkeeping(record) || ["ChildrenStarted", "ChildrenChecked"].includes(builtInType(record))) return null;
  if (isFailed(record)) return failure(data);
  if (builtInType(record) === "EventSent") return section(`${data.type}, to run ${data.to}`, fields(data.data));
  if (builtInType(record) === "Verdict") return verdict(data, summary.tone);
  if (builtInType(record) === "Joined") return section("Event", tree({ ok: data.ok }));
  return section("Event", fields(data));
}

function verdict({ ok, feedback, score, state, attempt, stopped, best, ...rest }, tone) {
  const title = [ok ? "passed" : "did not pass", score != null && `score ${scoreText(score)}`].filter(Boolean).join(" · ");
  return [
    h(".callout", { tone }, h(".role", null, title), feedback && prose(feedback)),
    stopped && h("p.hint", null, `Stopped: ${stopped.replaceAll("_", " ")}. The best was attempt ${best}.`),
    Object.keys(rest).length > 0 && section("Event", fields(rest)),
  ];
}

function failure({ kind, message: text, traceback, call, seconds, usage, partial, ...rest }) {
  return [
    h(".callout", { tone: call && kind === "denied" ? "retry" : "failed" }, h(".role", null, kind), prose(text)),
    call === undefined && section("Failure", fields(rest)),
    partial && section("The answer, as far as it came", prose(partial)),
    traceback && collapsible("Traceback", () => h("pre", null, traceback)),
  ];
}

function modelCall(run, request, result) {
  const { reply, usage = {}, seconds } = result?.data ?? {};
  const { tools = [], output, settings } = parse(request?.setup ?? "{}");
  const messages = request ? run.prompt(request) : [];
  const figures = Object.entries({
    "tokens in": usage.input_tokens, "tokens out": usage.output_tokens, cached: usage.cache_read_tokens || null,
    reasoning: usage.reasoning_tokens || null, cost: usage.cost?.toPrecision(2), took: result && formatDuration(seconds),
  }).filter(([, value]) => value != null);
  return [
    figures.length > 0 && h(".figures", null, figures.map(([name, value]) => h("", null, h("b", null, formatNumber(value)), name))),
    result && !reply && failure(result.data),
    reply && section(
      reply.finish === "stop" || reply.finish === "tool_calls" ? "Reply" : `Reply (${reply.finish})`,
      reply.reasoning && collapsible("Reasoning", () => prose(reply.reasoning)), reply.refusal && prose(reply.refusal), message(reply.message),
    ),
    !result && h("p.hint", null, "No reply is recorded."),
    section(`Prompt · ${count(messages.length, "message")}`, conversation(messages)),
    tools.length > 0 && collapsible(`Tools offered: ${tools.map((tool) => tool.name).join(", ")}`, () => tree(tools)),
    output && collapsible(`Output type: ${output.name}`, () => tree(output.json_schema)),
    section("Settings", settings && tree(settings)),
  ];
}

function toolCall(intent, result) {
  return [
    result?.type === "ToolCallFailed" && failure(result.data),
    intent?.data.arguments && section("Arguments", tree(intent.data.arguments)),
    result?.type === "ToolCallPaused" && section(result.data.question ? "Its question" : "The sub-agent's first event", tree(result.data.data)),
    result?.type === "ToolCallSucceeded" && section(`Result · ${formatDuration(result.data.seconds)}`, tree(result.data.result)),
    !result && h("p.hint", null, "No result is recorded."),
  ];
}

function rowsTried(run, record) {
  const machine = run.machineAt(record);
  if (record.kind === "late") return h("p.hint", null, record.detail.why ?? "No row took this event, so it was only recorded.");
  if (record.kind === "end") return h("p.hint", null, record.type === "Cancelled" ? "The run was cancelled." : "No row took this failure, so the run ended.");
  if (record.row == null) return null;
  const refused = (record.detail.refused ?? []).map((label) => {
    const row = machine?.row(record.source, label);
    const bound = row?.at_most && `its bound (${row.terms.find((term) => term.startsWith("at most"))})`;
    // The first release did not record which of the two refused. It can be the bound only once that is used up.
    const unrecorded = () => (run.timesTaken(row, record.at) >= row.at_most ? `its guard or ${bound}` : "its guard");
    const { spent } = record.detail;
    const why = !row?.guard ? bound : !bound ? "its guard" : !spent ? unrecorded() : spent.includes(label) ? bound : "its guard";
    return line("no", "failed", label, why ? `refused by ${why}` : "refused");
  });
  const row = machine?.rowTaken(record);
  const notes = [row?.guard ? "the guard passed" : "taken", record.detail.owner && `a row of ${record.detail.owner}`, ...(row?.terms ?? [])];
  return section("Rows tried", refused, line("yes", "done", record.row, notes.filter(Boolean).join(", ")));
}

function hooks(run, record) {
  if (record.kind === "note") {
    const acts = (run.calls.get(record.data.call) ?? []).filter((other) => other.type === "HookActed" && other.entry === record.entry);
    return acts.map(({ summary, data }) => line("hook", summary.tone, summary.title, data.message));
  }
  const machine = run.machineAt(record);
  if (record.target == null || !machine) return null;
  const { exits = record.source == null ? [] : [record.source], enters = [record.target] } = record.detail;
  const hookLines = (names, when, verb) => [
    names.flatMap((name) => (machine.state(name)?.[when] ?? []).map((hook) => line("hook", "retry", hook, `on ${verb} ${name}`))),
    names.length > 0 && machine[when].map((hook) => line("hook", "retry", hook, `on ${verb} any state`)),
  ];
  return [hookLines(exits, "on_exit", "leaving"), hookLines(enters, "on_enter", "entering")];
}

function timerLine([state, label, deadline], record) {
  return line("timer", "plain", label, typeof deadline === "number" ? `${state} times out in ${formatDuration(deadline - record.time)}` : "never due");
}

function childLink(viewer, child) {
  const { summary } = child.records[0];
  return h(
    "button.child",
    { onclick: () => viewer.open(child) },
    h("", null, h("b", null, summary.text || summary.title), h("small", null, `${child.machine} · ${child.last.entry.target}`)),
    child.failures.length > 0 && chip(count(child.failures.length, "failure"), "failed"),
    chip(child.status, STATUS_TONES[child.status]),
    icon("next"),
  );
}
