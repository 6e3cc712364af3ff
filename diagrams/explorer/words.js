// Records and figures, put into a few words.

export const figure = (number) => number.toLocaleString("en");
export const count = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
export const moment = (time) => new Date(time * 1000).toISOString().replace("T", " ").replace("Z", " UTC");

export function duration(seconds) {
  for (const [size, unit] of [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]]) {
    if (seconds >= size) return `${+(seconds / size).toFixed(1)} ${unit}`;
  }
  return `${+(Math.max(0, seconds) * 1000).toFixed(seconds >= 0.01 ? 0 : 1)} ms`;
}

/** A value on one line, cut short. */
export function gist(value, depth = 0) {
  if (value === null || typeof value !== "object" || value instanceof WholeNumber) return String(value).slice(0, 200);
  if (depth > 3) return "…";
  if (Array.isArray(value)) return `[${value.slice(0, 6).map((item) => gist(item, depth + 1)).join(", ")}]`;
  // What was said, and a call, read better without the names of their fields.
  if (value.content && typeof value.content === "string") return gist(value.content);
  if (value.message?.role) return gist(value.message);
  if (value.role && value.tool_calls?.[0]?.name) return `calls ${Object.values(value.tool_calls).map((call) => call?.name).join(", ")}`;
  if (typeof value.name === "string" && value.arguments) return `${value.name}(${gist(value.arguments)})`;
  const given = Object.entries(value).filter(([, item]) => !isBlank(item));
  const text = given.slice(0, 6).map(([name, item]) => `${name}: ${gist(item, depth + 1)}`).join(", ");
  return depth ? `{${text}}` : text;
}

export function isBlank(value) {
  return value == null || value === "" || (typeof value === "object" && Object.keys(value).length === 0);
}

/** An integer too large for a JavaScript number, with its digits as written. */
export class WholeNumber {
  constructor(digits) { this.digits = digits; }
  toString() { return this.digits; }
}

export function parse(text) {
  if (!/[:,[ ]-?\d{16}/.test(text)) return JSON.parse(text);
  const isLong = (value, source) => typeof value === "number" && /^-?\d{16,}$/.test(source);
  return JSON.parse(text, (_, value, context) => (isLong(value, context?.source) ? new WholeNumber(context.source) : value));
}

/** A field of each built-in event that is not part of a call. Those that are have `call`. */
const OWN_FIELD = new Map(Object.entries({
  Failed: "kind", Timeout: "timer", Joined: "children", Forked: "at", Cancelled: "reason",
  ChildrenStarted: "inputs", ChildEnded: "child",
}));

/** A record's tag, or null if that may be a user's event that only shares its name with a built-in one. */
export function builtInType({ type, data, detail }) {
  const home = detail?.class;
  if (home != null) return home.startsWith("stateward.engine.") ? type : null;
  return (OWN_FIELD.get(type) ?? "call") in data ? type : null;
}

/** Subclasses of `Failed` have other tags, but the same fields. */
export function isFailed(record) {
  return builtInType(record) === "Failed" || ["kind", "message", "attempt", "traceback"].every((name) => name in record.data);
}

const problem = ({ kind, error, message }) => [kind, kind === "bug" && error, gist(message)].filter(Boolean).join(": ");

const NOTES = new Map(Object.entries({
  LLMRequestSent: (data) => ["model", "model", `Ask ${data.model}`, gist(data.new.at(-1)?.content ?? "the same prompt")],
  LLMResponseReceived: ({ reply }) => ["model", "model", "Reply", gist(reply.message)],
  LLMRequestFailed: (data) => ["model", "failed", `${data.model} failed`, problem(data)],
  ToolCallRequested: (data) => ["tool", "tool", `Call ${data.name}`, gist(data.arguments)],
  ToolCallSucceeded: (data) => ["tool", "tool", `${data.name} returned`, gist(data.result)],
  ToolCallFailed: (data) => ["tool", "failed", `${data.name} failed`, problem(data)],
  HookActed: (data) => [
    "hook", ["denied", "failed"].includes(data.action) ? "failed" : "retry", `${data.hook} ${data.action}`,
    `${data.name}: ${gist(data.message)}`,
  ],
  ChildrenStarted: ({ inputs }) => ["child", "each", `Start ${count(inputs.length, "child run")}`, ""],
  ChildEnded: ({ child }) => [
    "child", child.status === "failed" ? "failed" : "each", `Child ${child.index} ${child.status}`, `in ${child.state}`,
  ],
  Forked: (data) => ["fork", "plain", "Forked", `from ${data.run} at record ${data.at}`],
}));

/** A record's icon, tone, title and gist. */
export function describe(record) {
  const { kind, data } = record;
  const type = builtInType(record);
  const [icon, tone, title, text] = kind === "note" && NOTES.has(type) ? NOTES.get(type)(data) : event(record);
  return { icon, tone, title, text };
}

function event(record) {
  const { kind, type, data } = record;
  const title = { late: `${type}, not taken`, defer: `${type}, deferred` }[kind] ?? type;
  if (isFailed(record)) return ["failure", "failed", title, problem(data)];
  if (builtInType(record) === "Timeout") return ["timer", "plain", title, data.timer];
  if (builtInType(record) === "Joined") {
    const done = data.children.filter((child) => child.status === "done").length;
    return ["move", data.ok ? "working" : "degraded", title, `${done} of ${count(data.children.length, "child run")} done`];
  }
  if (kind === "note" || kind === "late") return ["note", "plain", title, gist({ ...data, call: null })];
  const icon = kind === "end" ? "no" : kind === "move" && record.origin === "outside" ? "person" : kind;
  return [icon === "defer" ? "pause" : icon, "working", title, [record.actor && `by ${record.actor}`, gist(data)].filter(Boolean).join(" · ")];
}
