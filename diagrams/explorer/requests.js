// What a waiting call asks of a person: an approval, or the answer to a question.
import { h } from "./dom.js";
import { fields } from "./values.js";

const PLAIN = ["string", "integer", "number", "boolean"];

/** Who may answer a step of an approval, in words. */
function whoMay({ name, actors, requester, metadata }) {
  const conditions = [
    requester != null && `${requester ? "" : "not "}the person who asked`,
    actors && (actors.join(" or ") || "nobody"),
    ...Object.entries(metadata ?? {}).map(([key, value]) => `with ${key} = ${JSON.stringify(value)}`),
  ];
  return `${name} (${conditions.filter(Boolean).join(", ") || "anybody"})`;
}

/** The whole call, if the reader can act on it or it has steps. */
export function approvalOf(data, canApprove) {
  if (typeof data.approver?.name !== "string" || !("arguments" in data)) return canApprove && (fields(data) || h("small"));
  const { approver, later = [], approved = [], ...call } = data;
  const steps = [
    ...approved.map(([step, actor]) => `Approved by ${actor ?? "somebody"} as ${step.name}`),
    `Waits for ${whoMay(approver)}`,
    ...later.map((step) => `Then ${whoMay(step)}`),
  ];
  return [h("ul", null, steps.map((text) => h("li", null, text))), fields(call)];
}

export function questionOf({ text, name, arguments: given, answer_schema: schema }) {
  if (typeof text !== "string") return false;
  const wanted = schema && !schema.enum && !PLAIN.includes(schema.type) ? shapeOf(schema) : null;
  return [h("p", null, text), fields({ "asked by": name, arguments: given, answer: wanted })];
}

/** A schema on one line, such as {"row": integer, "window"?: boolean}. The record has all of it. */
function shapeOf(schema) {
  if (schema.enum) return schema.enum.map((choice) => JSON.stringify(choice)).join(" | ");
  if (schema.anyOf) return schema.anyOf.map(shapeOf).join(" | ");
  if (schema.items) return `[${shapeOf(schema.items)}, …]`;
  if (!schema.properties) return String(schema.format ?? schema.type ?? schema.$ref?.split("/").at(-1) ?? "any");
  const field = ([name, part]) => `${JSON.stringify(name)}${schema.required?.includes(name) ? "" : "?"}: ${shapeOf(part)}`;
  return `{${Object.entries(schema.properties).map(field).join(", ")}}`;
}

/** A list of the choices, or a box to type in. Its value is text, which the kernel reads by the same schema. */
export function answerInput(schema) {
  const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : null);
  if (!choices) {
    const placeholder = PLAIN.includes(schema.type) ? `Answer (${schema.format ?? schema.type})` : "Answer, as JSON";
    return h("input", { placeholder, "aria-label": "Answer" });
  }
  const option = (choice) => h("option", { value: JSON.stringify(choice) }, typeof choice === "string" ? choice : JSON.stringify(choice));
  return h("select", { "aria-label": "Answer" }, choices.map(option));
}
