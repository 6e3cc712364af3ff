// Short text for records, values and numbers.

/** A deadline from this time on counts as never, and is not shown. */
export const YEAR_10000 = 253402300800;

export const formatNumber = (number) => number.toLocaleString("en");
export const count = (number, noun) => `${formatNumber(number)} ${noun}${number === 1 ? "" : "s"}`;
export const formatTime = (time) => new Date(time * 1000).toISOString().replace("T", " ").replace("Z", " UTC");

export function formatDuration(seconds) {
  for (const [size, unit] of [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]]) {
    if (seconds >= size) return `${+(seconds / size).toFixed(1)} ${unit}`;
  }
  return `${+(Math.max(0, seconds) * 1000).toFixed(seconds >= 0.01 ? 0 : 1)} ms`;
}

/** A value on one line, cut short. */
export function preview(value, depth = 0) {
  if (isScalar(value)) return String(value).slice(0, 200);
  if (depth > 3) return "…";
  if (Array.isArray(value)) return `[${value.slice(0, 6).map((item) => preview(item, depth + 1)).join(", ")}]`;
  // Messages and tool calls read better without their field names.
  if (value.content && typeof value.content === "string") return preview(value.content);
  if (value.call?.name && "index" in value) return preview(value.call);
  if (value.message?.role) return preview(value.message);
  if (value.role && value.tool_calls?.[0]?.name) return `calls ${Object.values(value.tool_calls).map((call) => call?.name).join(", ")}`;
  if (typeof value.name === "string" && value.arguments) return `${value.name}(${preview(value.arguments)})`;
  const given = Object.entries(value).filter(([, item]) => !isBlank(item));
  const text = given.slice(0, 6).map(([name, item]) => `${name}: ${preview(item, depth + 1)}`).join(", ");
  return depth ? `{${text}}` : text;
}

export const isScalar = (value) => value === null || typeof value !== "object" || value instanceof BigInteger;
export const isBlank = (value) => value == null || value === "" || (typeof value === "object" && Object.keys(value).length === 0);
export const isCall = (record) => ["model", "tool", "hook"].includes(record.summary.icon);
export const isFailedCall = (record) => record.kind === "note" && ["ToolCallFailed", "LLMRequestFailed"].includes(builtInType(record));
/** A call that a rule, a hook or a policy did not allow. */
export const isRefusal = (record) => isFailedCall(record) && record.data.kind === "denied";
/** What the engine notes for its own use. It repeats what other records say. */
export const isBookkeeping = (record) => ["ChildLogsCopied", "ChildCallsCopied", "ChildrenAbandoned", "CallAllowed"].includes(builtInType(record));

/** An integer too large for a JavaScript number, with its digits as written. */
class BigInteger {
  constructor(digits) { this.digits = digits; }
  toString() { return this.digits; }
  toJSON() { return JSON.rawJSON(this.digits); }
}

export function parse(text) {
  if (!/[:,[ ]-?\d{16}/.test(text)) return JSON.parse(text);
  const isLong = (value, source) => typeof value === "number" && /^-?\d{16,}$/.test(source);
  return JSON.parse(text, (_, value, context) => (isLong(value, context?.source) ? new BigInteger(context.source) : value));
}

/** A field by which to recognise each built-in event. The events of calls are recognised by `call`. */
const TELLTALE_FIELD = new Map(Object.entries({
  Failed: "kind", Timeout: "timer", Joined: "children", Forked: "at", Cancelled: "reason",
  ChildrenStarted: "inputs", ChildEnded: "child", ChildrenChecked: "resting", Spawned: "ids", Verdict: "stopped",
  ChildLogsCopied: "visit", ChildCallsCopied: "visit", ChildrenAbandoned: "visit", CallLeftInDoubt: "why", CallChecked: "happened",
}));

const VERDICT_FIELDS = ["ok", "feedback", "score", "state", "attempt", "stopped", "best"];

/** A record's tag, or null if that may be a user's event that only shares its name with a built-in one. */
export function builtInType({ type, data, detail }) {
  if (VERDICT_FIELDS.every((name) => data?.[name] !== undefined)) return "Verdict"; // or a subclass, which has another tag
  const className = detail?.class;
  if (className != null) return className.startsWith("stateward.engine.") ? type : null;
  if (type === "ResumedOnRequest") return type; // it has no field
  return (TELLTALE_FIELD.get(type) ?? "call") in data ? type : null;
}

/** Subclasses of `Failed` have other tags, but the same fields. */
export function isFailed(record) {
  return builtInType(record) === "Failed" || ["kind", "message", "attempt", "traceback"].every((name) => name in record.data);
}

/** An infinite score is stored as text. */
export const scoreText = (score) => String(typeof score === "number" ? +score.toPrecision(6) : score);

const failureText = ({ kind, error, message }) => [kind, kind === "bug" && error, preview(message)].filter(Boolean).join(": ");

const failedCall = (icon, name, data) =>
  (data.kind === "denied" ? [icon, "retry", `${name} refused`, preview(data.message)] : [icon, "failed", `${name} failed`, failureText(data)]);

const NOTES = new Map(Object.entries({
  LLMRequestSent: (data) => ["model", "model", `Ask ${data.model}`, preview(data.new.at(-1)?.content ?? "the same prompt")],
  LLMResponseReceived: ({ reply }) => ["model", "model", "Reply", preview(reply.message)],
  LLMRequestFailed: (data) => failedCall("model", data.model, data),
  ToolCallRequested: (data) => ["tool", "tool", `Call ${data.name}`, preview(data.arguments)],
  ToolCallSucceeded: (data) => ["tool", "tool", `${data.name} returned`, preview(data.result)],
  ToolCallFailed: (data) => failedCall("tool", data.name, data),
  ToolCallPaused: (data) => ["tool", "tool", `${data.name} ${data.question ? "asks" : "begins"}`, preview(data.question ? data.data.text : data.data)],
  ToolCallResumed: (data) => ["tool", "tool", `${data.name} goes on`, ""],
  HookActed: (data) => [
    "hook", data.action === "failed" ? "failed" : "retry", `${data.hook} ${data.action}`,
    `${data.name}: ${preview(data.message)}`,
  ],
  EventSent: ({ type, to, data }) => ["next", "each", `Send ${type}`, [`to run ${to}`, preview(data)].filter(Boolean).join(" · ")],
  ChildrenStarted: ({ inputs, spawn }) => ["child", "each", `${spawn ? "Spawn" : "Start"} ${count(inputs.length, "child run")}`, ""],
  ChildrenChecked: ({ spawn, started, resting, ended }) => [
    "child", "plain", `Children of ${spawn}`,
    Object.entries({ started, waiting: resting, ended }).filter(([, steps]) => steps.length).map(([how, steps]) => `${steps.length} ${how}`).join(", "),
  ],
  ChildEnded: ({ child, spawn }) => [
    "child", child.status === "failed" ? "failed" : "each", `Child ${spawn ? child.id.split("/").at(-1) : child.index} ${child.status}`,
    [child.state ? `in ${child.state}` : "never started", spawn && `spawned by ${spawn}`].filter(Boolean).join(" · "),
  ],
  Forked: (data, { actor }) => ["fork", "plain", "Forked", `${actor ? `by ${actor}, ` : ""}from ${data.run} at record ${data.at}`],
  ResumedOnRequest: (_, { actor }) => ["play", "plain", "Resumed", actor ? `by ${actor}` : ""],
  CallInDoubt: () => ["note", "degraded", "The call may have had its effect", ""],
  CallLeftInDoubt: (data) => ["tool", "degraded", `${data.name} is in doubt`, preview(data.why)],
  CallChecked: ({ happened }, { actor }) => ["person", "plain", `The call ${happened ? "happened" : "did not happen"}`, actor ? `checked by ${actor}` : ""],
  CallRewritten: (data) => ["note", "plain", "The model's own arguments", preview(data.arguments)],
  CallAllowed: () => ["note", "plain", "The rules allow the call", ""],
  ChildLogsCopied: () => ["note", "plain", "The children's events join this run's log", ""],
  ChildCallsCopied: () => ["note", "plain", "The children's calls count for this run's rules", ""],
  ChildrenAbandoned: () => ["note", "plain", "The usage of the children left behind is counted", ""],
}));

/** A record's icon, tone, title and one line of text. */
export function describe(record) {
  const { kind, data } = record;
  const type = builtInType(record);
  const [icon, tone, title, text] = (kind === "note" || "end_of" in record.detail) && NOTES.has(type) ? NOTES.get(type)(data, record) : event(record);
  return { icon, tone, title: record.detail.replaces ? `${title}, replaced` : title, text };
}

function event(record) {
  const { kind, type, data } = record;
  const title = { late: `${type}, not taken`, defer: `${type}, deferred` }[kind] ?? type;
  const { sent_by: sender } = record.detail;
  if (sender != null) {
    const text = [`from run ${sender}`, preview(data)].filter(Boolean).join(" · ");
    return [{ late: "no", defer: "pause" }[kind] ?? kind, kind === "late" ? "failed" : "each", title, text];
  }
  if (record.detail.chosen) return ["move", "choice", `${type}, passed on`, record.row];
  if (isFailed(record)) {
    const isOwn = type === "Failed" && title === type && record.source != null && kind !== "note";
    return ["failure", "failed", isOwn ? `${record.source} failed` : title, failureText(data)];
  }
  if (builtInType(record) === "Verdict" && kind !== "late") {
    const text = [data.score != null && `score ${scoreText(data.score)}`, preview(data.feedback)].filter(Boolean).join(" · ");
    if (data.ok) return ["yes", "done", `Attempt ${data.attempt} passed`, text];
    return ["no", data.stopped ? "degraded" : "retry", `Attempt ${data.attempt} did not pass`, text];
  }
  if (builtInType(record) === "Timeout") return ["timer", "plain", title, data.timer];
  if (builtInType(record) === "Spawned") return ["move", "working", title, `${count(data.ids.length, "child run")} in the background`];
  if (builtInType(record) === "Joined") {
    const done = data.children.filter((child) => child.status === "done").length;
    return ["move", data.ok ? "working" : "degraded", title, `${done} of ${count(data.children.length, "child run")} done`];
  }
  if (kind === "note" || kind === "late") return ["note", "plain", title, preview({ ...data, call: null })];
  const icon = kind === "end" ? "no" : kind === "move" && record.origin === "outside" ? "person" : kind;
  return [icon === "defer" ? "pause" : icon, "working", title, [record.actor && `by ${record.actor}`, preview(data)].filter(Boolean).join(" · ")];
}
