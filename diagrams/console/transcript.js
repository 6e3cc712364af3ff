// A run's stream as a conversation: messages, tool calls with their results, and how each turn came out.
import { chip, fill, h, icon } from "../explorer/dom.js";
import { parse, preview } from "../explorer/labels.js";
import { prose } from "../explorer/values.js";

const CALL_TONES = { ok: "done", error: "failed", rejected: "retry", cancelled: "plain", unknown: "failed" };
const ENDINGS = {
  degraded: ["degraded", "This answer is degraded"],
  handed_over: ["escalate", "Handed over to a person"],
  interrupted: ["plain", "Interrupted"],
  failed: ["failed", "The run failed"],
  cancelled: ["plain", "The run was cancelled"],
  done: ["done", "The run is done"],
};

function argumentsOf(text) {
  try {
    return preview(parse(text));
  } catch {
    return preview(text);
  }
}

/** `showsStates()` says whether each state gets a line, as for a machine that has little to say. */
export function transcript(showsStates) {
  const lines = h(".lines-said", { role: "log", "aria-label": "The conversation" });
  const held = h(".lines-said");
  const working = h("p.working", { hidden: "" }, "Working…");
  const queries = new Map(), messages = new Map(), calls = new Map(), callOfRun = new Map();
  let lastText = "", lastOutcome;
  const append = (line) => (lines.append(line), line);

  function sayEnding(outcome, reason) {
    const [tone, words] = ENDINGS[outcome] ?? [];
    lastOutcome = outcome;
    if (words) append(h(".callout", { tone }, reason ? `${words} (${reason.replace("_", " ")})` : words));
  }

  const HANDLERS = {
    query_held: ({ id, text }) => held.append(queries.set(id, h(".said.user.held", null, prose(text), h("small", null, "Kept until this turn is over"))).get(id)),
    user_message({ id, text }) {
      queries.get(id)?.remove();
      append(h(".said.user", null, prose(text)));
    },
    turn_started: () => (lastText = ""),
    state_entered: ({ state, role }) => showsStates() && append(h(".entered", null, icon("move"), chip(state, role ?? "working"))),
    text_added({ message, text }) {
      if (!messages.has(message)) messages.set(message, append(h(".said.prose")));
      messages.get(message).append(text);
      lastText = messages.get(message).textContent;
    },
    text_retracted({ message }) {
      messages.get(message)?.remove();
      messages.delete(message);
      lastText = "";
    },
    tool_called({ id, name, parent, arguments: text }) {
      const status = h("span", null, chip("called", "plain"));
      const line = h(".called", null, h(".head", null, icon("tool"), h("b", null, name), h("span.given", null, argumentsOf(text)), status));
      (calls.get(parent)?.line ?? lines).append(line);
      calls.set(id, { line, status });
    },
    wait_started({ run, call }) {
      if (!calls.has(call)) return;
      callOfRun.set(run, calls.get(call));
      fill(calls.get(call).status, chip("waits", "escalate"));
    },
    wait_ended: ({ call, outcome }) => calls.has(call) && fill(calls.get(call).status, chip(outcome.replace("_", " "), "plain")),
    tool_returned({ id, status, content }) {
      const call = calls.get(id);
      fill(call.status, chip(status, CALL_TONES[status]));
      if (content) call.line.append(prose(content, "code.prose"));
    },
    turn_ended({ outcome, reason, text }) {
      if (text && text !== lastText) append(h(".said", null, prose(text)));
      sayEnding(outcome, reason);
    },
    // A run can end without a turn, as when an answer leads straight to a final state.
    rested: ({ ended, outcome, reason }) => ended && outcome !== lastOutcome && sayEnding(outcome, reason),
  };

  return {
    element: h("", null, lines, working, held),
    add(updates, isWorking) {
      for (const update of updates) HANDLERS[update.type]?.(update);
      working.hidden = !isWorking;
    },
    /** Put the card of a waiting run under its call, or else at the end. */
    place: (run, card) => (callOfRun.get(run)?.line ?? lines).append(card),
  };
}
