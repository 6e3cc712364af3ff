// What a waiting call asks of a person: an approval, or the answer to a question.
import { h, icon } from "./dom.js";
import { fields, tree } from "./values.js";

/** Who may answer a step of an approval, in words. */
function whoMay({ name, actors, requester, metadata }) {
  const conditions = [
    requester != null && `${requester ? "" : "not "}the person who asked`,
    actors && (actors.join(" or ") || "nobody"),
    ...Object.entries(metadata ?? {}).map(([key, value]) => `with ${key} = ${JSON.stringify(value)}`),
  ];
  return `${name} (${conditions.filter(Boolean).join(", ") || "anybody"})`;
}

/**
 * What a run asks, whole if it is an approval or a question. `data` is of the event that led to its state, and
 * `entries` are the records with which it has entered states.
 */
export function requestOf(takes, data, entries) {
  if (takes.includes("Respond") && typeof data.text === "string") {
    return [h("p", null, data.text), fields({ "asked by": data.name, arguments: data.arguments })];
  }
  return takes.includes("Approve") && approvalOf(data, entries);
}

/** Why an approval or a resume may do again what has been done. */
export const warningOf = (text) => text && h(".callout.warning", { tone: "failed" }, h("b", null, icon("failure"), "This may repeat an effect"), h("p", null, text.replace(/^./, (first) => first.toUpperCase())));

/** Each change that an approver has made to a call's arguments, oldest first. */
function editsIn(entries) {
  const edits = [];
  let before, approver;
  for (const { type, actor, data } of entries) {
    if (type === "Approve") approver = actor;
    if (type !== "ApprovalRequested") continue;
    if (before && data.edited && JSON.stringify(before) !== JSON.stringify(data.arguments)) {
      edits.push(h(".edit", { tone: "retry" }, h("b", null, `Edited by ${approver ?? "somebody"}. Before that:`), tree(before, { whole: true })));
    }
    before = data.arguments;
  }
  return edits;
}

function approvalOf(data, entries) {
  if (typeof data.approver?.name !== "string" || !("arguments" in data)) return fields(data, { whole: true });
  const { approver, later = [], approved = [], edited, ...call } = data;
  const steps = [
    ...approved.map(([step, actor]) => `Approved by ${actor ?? "somebody"} as ${step.name}`),
    `Waits for ${whoMay(approver)}`,
    ...later.map((step) => `Then ${whoMay(step)}`),
  ];
  return [h("ul", null, steps.map((text) => h("li", null, text))), fields(call, { whole: true }), edited && editsIn(entries)];
}
