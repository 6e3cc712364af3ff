// A form made from a JSON Schema, as pydantic writes them. What it has no control for is typed as JSON.
//
// Each field is { element, read }. `read` gives JSON text, so that long numbers keep their digits, or undefined to
// leave the field out. The form checks only what it needs to write JSON: the server judges the rest.
import { fill, h, iconButton } from "./dom.js";
import { isScalar, parse } from "./labels.js";

const MAX_FORM_DEPTH = 8;
const JSON_NUMBER = "-?(0|[1-9]\\d*)(\\.\\d+)?([eE][+\\-]?\\d+)?";
const FORMAT_EXAMPLES = { date: "2030-01-31", "date-time": "2030-01-31T09:00:00Z", time: "09:00", duration: "PT1H30M" };
let controlCount = 0;

/**
 * `button(read)` makes the button that sends it. `read()` gives the JSON text, or null after pointing at a fault.
 * A "refused" event from that button shows its text beside the form. A `compact` form is one line with no labels.
 */
export function schemaForm(schema, { label, button, compact = false }) {
  const root = fieldFor({ root: schema, compact, depth: 0, required: true }, schema);
  const problem = h("p.problem", { role: "alert" });
  function read() {
    fill(problem);
    return form.reportValidity() ? root.read() : null;
  }
  function onrefused(event) {
    event.preventDefault();
    fill(problem, event.detail).scrollIntoView({ block: "nearest" });
  }
  const send = button(read);
  const attributes = { "aria-label": label, onrefused, onkeydown: enterClicks(send), onsubmit: (event) => event.preventDefault() };
  const form = h(compact ? "form.form.compact" : "form.form", attributes, root.element, send, problem);
  return form;
}

/** A key handler by which Enter in a one-line box, or Ctrl+Enter in any, presses the button. */
export function enterClicks(button) {
  return (event) => {
    const sends = event.target.matches("input:not([type=checkbox])") || event.ctrlKey || event.metaKey;
    if (event.key !== "Enter" || event.isComposing || !sends) return;
    event.preventDefault();
    if (!event.repeat) button.click();
  };
}

/** A schema with its references followed, and with "or null" turned into `nullable`. */
function resolved(schema, root, hops = 0) {
  if (!schema || typeof schema !== "object" || hops > MAX_FORM_DEPTH) return {};
  const { $ref, anyOf, ...rest } = schema;
  if ($ref) {
    const { title, ...target } = resolved(root.$defs?.[$ref.replace("#/$defs/", "")], root, hops + 1);
    return { ...target, ...rest };
  }
  if (!anyOf) return schema;
  const options = anyOf.filter((option) => option.type !== "null");
  const only = options.length === 1 ? resolved(options[0], root, hops + 1) : { anyOf: options };
  return { ...only, ...rest, nullable: options.length < anyOf.length };
}

/** `place` has the field's `name`, whether it is `required`, and its `given` value if it has one. */
function fieldFor(place, written) {
  const schema = resolved(written, place.root);
  const value = place.given === undefined ? schema.default : place.given;
  const label = schema.title ?? place.name?.replaceAll("_", " ");
  const field = controlFor(schema, value, place)({ ...place, label: capitalised(label ?? "Value"), schema, value });
  function read() {
    const text = field.read() ?? (schema.nullable ? "null" : undefined);
    const isAsLeftOut = !place.required && place.given === undefined && text === JSON.stringify(schema.default);
    return isAsLeftOut ? undefined : text;
  }
  return { element: field.element, read };
}

const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** A value that a control could not show whole gets the JSON box, so that none of it is lost. */
function controlFor(schema, value, { depth }) {
  const holds = (test) => value == null || test(value);
  const choices = choicesOf(schema);
  if (choices) return holds(() => choices.some((choice) => JSON.stringify(choice) === JSON.stringify(value))) ? choiceField : jsonField;
  if (schema.type === "string" && holds(() => typeof value === "string")) return textField;
  if (["integer", "number"].includes(schema.type) && holds(() => isScalar(value))) return numberField;
  if (depth >= MAX_FORM_DEPTH) return jsonField;
  if (schema.type === "array" && schema.items && !schema.prefixItems && holds(Array.isArray)) return listField;
  const isListed = () => !isScalar(value) && Object.keys(value).every((name) => Object.hasOwn(schema.properties, name));
  return schema.properties && holds(isListed) ? objectField : jsonField;
}

const choicesOf = (schema) => schema.enum ?? ("const" in schema ? [schema.const] : schema.type === "boolean" ? [true, false] : null);

function labelled({ label, schema, required, compact }, control) {
  if (compact) {
    control.ariaLabel = label;
    if (!control.matches("select")) control.placeholder = schema.examples?.[0] ?? [label, control.placeholder].filter(Boolean).join(": ");
    return control;
  }
  control.id = `field-${++controlCount}`;
  const help = schema.description && h("small", { id: `${control.id}-help` }, schema.description);
  if (help) control.setAttribute("aria-describedby", help.id);
  control.ariaRequired = required;
  return h(".field", null, h("", null, h("label", { for: control.id }, label), !required && h("span.hint", null, " optional")), control, help);
}

/** Whether an empty control would leave nothing to send. */
const mustFill = ({ required, schema }) => (required && !schema.nullable ? "" : null);

function choiceField(field) {
  const { schema, value } = field;
  const choices = choicesOf(schema);
  const words = (choice) => (typeof choice === "string" ? choice : { true: "Yes", false: "No" }[JSON.stringify(choice)] ?? JSON.stringify(choice));
  const hasBlank = schema.nullable || (value == null && !(field.required && choices.length === 1));
  const select = h("select", { required: mustFill(field) }, hasBlank && h("option", { value: "" }, mustFill(field) === null ? "None" : "Choose…"),
    choices.map((choice) => h("option", { value: JSON.stringify(choice) }, words(choice))));
  if (value != null) select.value = JSON.stringify(value);
  return { element: labelled(field, select), read: () => select.value || undefined };
}

function textField(field) {
  const { schema, value, required, compact } = field;
  const isOneLine = (compact || schema.format || schema.pattern) && !/[\r\n]/.test(value ?? "");
  const box = h(isOneLine ? "input" : "textarea", { rows: isOneLine ? null : 1, placeholder: FORMAT_EXAMPLES[schema.format] ?? schema.format });
  box.value = value ?? "";
  const shown = box.value; // a textarea rewrites line ends
  function read() {
    if (value != null && box.value === shown) return JSON.stringify(value);
    return box.value || (!schema.nullable && (required || value != null)) ? JSON.stringify(box.value) : undefined;
  }
  return { element: labelled(field, box), read };
}

function numberField(field) {
  const wanted = field.schema.type === "integer" ? "a whole number" : "a number";
  const box = h("input", { pattern: `\\s*${JSON_NUMBER}\\s*`, title: `Type ${wanted}.`, placeholder: wanted, required: mustFill(field) });
  box.value = field.value ?? "";
  return { element: labelled(field, box), read: () => box.value.trim() || undefined };
}

function jsonField(field) {
  const box = h("textarea.json", { rows: 1, placeholder: "JSON", spellcheck: "false", required: mustFill(field), oninput: check });
  box.value = field.value == null ? (field.value === null && !field.schema.nullable ? "null" : "") : JSON.stringify(field.value, null, 2);
  function check() {
    try {
      if (box.value) parse(box.value);
      box.setCustomValidity("");
    } catch (error) {
      box.setCustomValidity(`This is not JSON. Put text in "quotes". ${error.message}`);
    }
  }
  return { element: labelled(field, box), read: () => box.value || undefined };
}

const inside = ({ root, compact, depth }, place) => ({ root, compact, depth: depth + 1, ...place });
const fieldGroup = ({ schema }, legend, ...content) => h("fieldset", null, h("legend", null, legend), schema.description && h("small", null, schema.description), content);

function objectField(field) {
  const { schema, value, label } = field;
  let members;
  function draw() {
    members = Object.entries(schema.properties).map(([name, part]) => {
      const given = value != null && Object.hasOwn(value, name) ? value[name] : undefined;
      return [name, fieldFor(inside(field, { name, given, required: schema.required?.includes(name) ?? false }), part)];
    });
    return members.map(([, member]) => member.element);
  }
  function read() {
    const given = members.map(([name, member]) => [name, member.read()]).filter(([, text]) => text !== undefined);
    return `{${given.map(([name, text]) => `${JSON.stringify(name)}:${text}`).join()}}`;
  }
  if (field.depth === 0) return { element: h(".fields", null, draw()), read };
  if (!schema.nullable && (field.required || value != null)) return { element: fieldGroup(field, label, h(".fields", null, draw())), read };
  // It is drawn only when wanted, since a schema can contain itself.
  const body = h(".fields");
  let drawn;
  const toggle = () => fill(body, wanted.checked && (drawn ??= draw()));
  const wanted = h("input", { type: "checkbox", checked: value == null ? null : "", onchange: toggle });
  toggle();
  return { element: fieldGroup(field, h("label", null, wanted, label), body), read: () => (wanted.checked ? read() : undefined) };
}

function listField(field) {
  const { schema, value, label } = field;
  const items = new Set();
  const rows = h(".fields");
  let made = 0;
  function add(given) {
    const name = `${label} ${++made}`;
    const item = fieldFor(inside(field, { name, given, required: true }), schema.items);
    function remove() {
      items.delete(item);
      row.remove();
      more.focus();
    }
    const row = h(".item", null, item.element, iconButton("no", `Remove ${name}`, remove));
    items.add(item);
    rows.append(row);
    return row;
  }
  const more = h("button", { type: "button", onclick: () => add().querySelector("input, select, textarea, button").focus() }, `Add to ${label}`);
  for (const given of value ?? []) add(given);
  const isLeftOut = () => !items.size && value == null && mustFill(field) === null;
  return { element: fieldGroup(field, label, rows, more), read: () => (isLeftOut() ? undefined : `[${[...items].map((item) => item.read()).join()}]`) };
}
