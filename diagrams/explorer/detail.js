// All that one record has to say.
import { chip, fill, folded, h, icon, some } from "./dom.js";
import { conversation, fields, message, prose, tree } from "./values.js";
import { builtInType, count, duration, figure, isFailed, moment, parse } from "./words.js";

export const STATUS_TONES = { running: "working", waiting: "escalate", done: "done", failed: "failed", cancelled: "plain" };
const WRITTEN = ["seq", "time", "kind", "type", "source", "target", "row", "origin", "cause", "actor", "key", "metadata", "fingerprint", "detail", "data"];

export function detailPane(viewer) {
  const element = h("section.detail", { "aria-label": "The record", tabindex: 0 });
  let shown;
  function show(run, record) {
    const children = run.childrenAt(record);
    // Drawing again would close what the reader has opened.
    const facts = [run.id, record.seq, record.result?.seq, viewer.acts, children.map((child) => child.records.length)].join();
    if (facts === shown) return;
    shown = facts;
    const written = () => tree(Object.fromEntries(WRITTEN.filter((name) => name in record).map((name) => [name, record[name]])));
    fill(
      element,
      heading(viewer, run, record),
      body(run, record),
      rowsTried(run, record),
      part("Child runs", some(children, 20, (child) => childLink(viewer, child))),
      part("Hooks", hooks(run, record)),
      part("Timers set", (record.detail.timers ?? []).map((timer) => timerLine(timer, record))),
      part("Metadata", record.metadata && tree(record.metadata)),
      folded("The record as written", written),
    );
    element.scrollTop = 0;
  }
  return { element, show };
}

function part(title, ...content) {
  return content.flat(Infinity).some(Boolean) && h("section", null, h("h3", null, title), content);
}

function line(sign, tone, text, note) {
  return h(".line", { tone }, icon(sign), h("", null, h("span", null, text), note && h("small", null, note)));
}

function heading(viewer, run, record) {
  const place = (name) => name != null && chip(name, run.lookOf(record, name));
  const fork = () => ({ action: "fork", run: run.id, at: record.seq });
  return h(
    "header",
    null,
    h(".title", { tone: record.says.tone }, h(".badge", null, icon(record.says.icon)), h("h2", null, record.says.title),
      viewer.acts && !run.parent && viewer.actions.make("button", { title: "Copy the run up to this record, and carry on" }, fork, icon("fork"), "Fork")),
    h(".route", null, record.target == null && "in", place(record.source), record.target != null && icon("move"), place(record.target),
      record.actor && h("span", null, `sent by ${record.actor}`)),
    h("small", null, `Record ${figure(record.seq)} · ${moment(record.time)}`),
  );
}

function body(run, record) {
  const { data, says } = record;
  const [intent, result] = record.intent || "seconds" in data ? [record.intent, record] : [record, record.result];
  if (says.icon === "model") return modelCall(run, intent, result);
  if (says.icon === "tool") return toolCall(intent, result);
  if (says.icon === "hook" || builtInType(record) === "ChildrenStarted") return null;
  if (isFailed(record)) return failure(data);
  if (builtInType(record) === "Joined") return part("Event", tree({ ok: data.ok }));
  return part("Event", fields(data));
}

function failure({ kind, message: text, traceback, call, seconds, usage, partial, ...rest }) {
  return [
    h(".callout", { tone: "failed" }, h(".role", null, kind), prose(text)),
    call === undefined && part("Failure", fields(rest)),
    partial && part("The answer, as far as it came", prose(partial)),
    traceback && folded("Traceback", () => h("pre", null, traceback)),
  ];
}

function modelCall(run, request, result) {
  const { reply, usage = {}, seconds } = result?.data ?? {};
  const { tools = [], output, settings } = parse(request?.setup ?? "{}");
  const messages = request ? run.prompt(request) : [];
  const figures = Object.entries({
    "tokens in": usage.input_tokens, "tokens out": usage.output_tokens, cached: usage.cache_read_tokens || null,
    reasoning: usage.reasoning_tokens || null, cost: usage.cost?.toPrecision(2), took: result && duration(seconds),
  }).filter(([, value]) => value != null);
  return [
    figures.length > 0 && h(".figures", null, figures.map(([name, value]) => h("", null, h("b", null, figure(value)), name))),
    result && !reply && failure(result.data),
    reply && part(
      reply.finish === "stop" || reply.finish === "tool_calls" ? "Reply" : `Reply (${reply.finish})`,
      reply.reasoning && folded("Reasoning", () => prose(reply.reasoning)), reply.refusal && prose(reply.refusal), message(reply.message),
    ),
    !result && h("p.hint", null, "No reply is recorded."),
    part(`Prompt · ${count(messages.length, "message")}`, conversation(messages)),
    tools.length > 0 && folded(`Tools offered: ${tools.map((tool) => tool.name).join(", ")}`, () => tree(tools)),
    output && folded(`Output type: ${output.name}`, () => tree(output.json_schema)),
    part("Settings", settings && tree(settings)),
  ];
}

function toolCall(intent, result) {
  return [
    result?.type === "ToolCallFailed" && failure(result.data),
    intent && part("Arguments", tree(intent.data.arguments)),
    result?.type === "ToolCallSucceeded" && part(`Result · ${duration(result.data.seconds)}`, tree(result.data.result)),
    !result && h("p.hint", null, "No result is recorded."),
  ];
}

function rowsTried(run, record) {
  const machine = run.machineAt(record);
  if (record.kind === "late") return h("p.hint", null, "No row took this event, so it was only recorded.");
  if (record.kind === "end") return h("p.hint", null, record.type === "Cancelled" ? "The run was cancelled." : "No row took this failure, so the run ended.");
  if (record.row == null) return null;
  const refused = (record.detail.refused ?? []).map((label) => {
    const row = machine?.row(record.source, label);
    // A record does not say which refused, but a bound cannot have unless the row was taken that often.
    const mayBeSpent = row?.at_most && run.timesTaken(row, record.at) >= row.at_most;
    const why = [row?.guard && "its guard", mayBeSpent && `its bound (${row.terms.find((term) => term.startsWith("at most"))})`].filter(Boolean).join(" or ");
    return line("no", "failed", label, why ? `refused by ${why}` : "refused");
  });
  const row = machine?.rowTaken(record);
  const notes = [row?.guard ? "the guard passed" : "taken", record.detail.owner && `a row of ${record.detail.owner}`, ...(row?.terms ?? [])];
  return part("Rows tried", refused, line("yes", "done", record.row, notes.filter(Boolean).join(", ")));
}

function hooks(run, record) {
  if (record.kind === "note") {
    const acts = (run.calls.get(record.data.call) ?? []).filter((other) => other.type === "HookActed" && other.entry === record.entry);
    return acts.map(({ says, data }) => line("hook", says.tone, says.title, data.message));
  }
  const machine = run.machineAt(record);
  if (record.target == null || !machine) return null;
  const { exits = record.source == null ? [] : [record.source], enters = [record.target] } = record.detail;
  const due = (names, when, words) => [
    names.flatMap((name) => (machine.state(name)?.[when] ?? []).map((hook) => line("hook", "retry", hook, `on ${words} ${name}`))),
    names.length > 0 && machine[when].map((hook) => line("hook", "retry", hook, `on ${words} any state`)),
  ];
  return [due(exits, "on_exit", "leaving"), due(enters, "on_enter", "entering")];
}

function timerLine([state, label, deadline], record) {
  return line("timer", "plain", label, typeof deadline === "number" ? `${state} times out in ${duration(deadline - record.time)}` : "never due");
}

function childLink(viewer, child) {
  const { says } = child.records[0];
  return h(
    "button.child",
    { onclick: () => viewer.open(child) },
    h("", null, h("b", null, says.text || says.title), h("small", null, `${child.machine} · ${child.last.entry.target}`)),
    chip(child.status, STATUS_TONES[child.status]),
    icon("next"),
  );
}
