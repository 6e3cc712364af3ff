// The controls with which a person sends a waiting run any of the events that it takes.
import { fill, h } from "./dom.js";
import { schemaForm } from "./form.js";

/**
 * `forms` has each event's schema by its tag, as forms.py makes them. `seen()` gives the run, `created` and `at` of
 * a request. `actions` is from `actionButtons`.
 */
export function answerControls(forms, seen, actions) {
  const [quick, panels] = [[], new Map()];
  function form(event, schema, label, { compact, primary = true } = {}) {
    const request = (data) => data && { action: "send", ...seen(), event, data };
    const button = (read) => actions.make(primary ? "button.primary" : "button", null, () => request(read()), label);
    return schemaForm(schema, { label: `Send ${event}`, button, compact });
  }
  /** A button that opens a form. One is open at a time, and a closed one keeps what was typed. */
  function opener(label, panel) {
    const button = h("button", { type: "button", "aria-expanded": "false", onclick: () => open(panel.hidden ? button : null) }, label);
    panel.hidden = true;
    panels.set(button, panel);
    return button;
  }
  function open(chosen) {
    for (const [button, panel] of panels) [button.ariaExpanded, panel.hidden] = [button === chosen, button !== chosen];
    // While the arguments are being edited, the only Approve is the one that sends the edit. The other keeps its
    // place, so that Reject does not slide under the pointer.
    if (approve) approve.style.visibility = chosen && chosen === edit ? "hidden" : "";
    panels.get(chosen)?.querySelector("input, select, textarea, button").focus();
  }

  let approve, edit;
  for (const [event, schema] of Object.entries(forms)) {
    const { properties } = schema;
    if (schema["x-answer"] === "Reject") {
      const reason = { ...properties.reason, examples: ["Reason, if you reject"] };
      quick.unshift(form(event, { properties: { reason } }, "Reject", { compact: true, primary: false }));
    } else if (schema["x-answer"] === "Approve") {
      if (properties.arguments) edit = opener("Edit", form(event, { ...schema, required: ["arguments"] }, "Approve as edited"));
      quick.push(edit, (approve = form(event, { properties: {} }, "Approve", { compact: true })));
    } else if (schema["x-answer"] === "Respond") {
      const isPlain = "enum" in properties.answer || ["string", "integer", "number", "boolean"].includes(properties.answer.type);
      const answer = form(event, schema, "Answer", { compact: isPlain });
      if (isPlain) quick.push(answer);
      else quick.push(opener("Answer…", answer));
    } else if (properties && !Object.keys(properties).length) {
      quick.push(form(event, schema, `Send ${event}`, { compact: true, primary: false }));
    } else {
      quick.push(opener(`${event}…`, form(event, schema, `Send ${event}`)));
    }
  }
  // A form in the row of buttons is too narrow for a refusal, so the row shows it underneath.
  const problem = h("p.problem", { role: "alert" });
  const row = h(".answers", null, quick);
  function onrefused(event) {
    event.preventDefault();
    event.stopPropagation();
    fill(problem, event.detail).scrollIntoView({ block: "nearest" });
  }
  row.addEventListener("refused", onrefused, { capture: true });
  return h(".controls", { onsending: () => fill(problem) }, row, problem, [...panels.values()]);
}
