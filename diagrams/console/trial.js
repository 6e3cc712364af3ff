// The tab for trying the machine: a chat, or a form for the first event, beside the live diagram.
import { fill, h, icon } from "../explorer/dom.js";
import { schemaForm } from "../explorer/form.js";
import { prose } from "../explorer/values.js";
import { waitCard } from "./card.js";
import { machineMap } from "./map.js";
import { redraw } from "./steady.js";
import { transcript } from "./transcript.js";
import { nothing, statusChip } from "./words.js";

const WORKING_MS = 120, RESTING_MS = 1000;
const randomName = () => [...crypto.getRandomValues(new Uint8Array(4))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

export function trialTab(app) {
  let beginning, id, session, unsent, isSending = false;
  const actions = app.actionButtons(({ event, data }) => say(event, data));

  const where = h(".who");
  const anew = app.link("a.button", () => ({ tab: "try" }), icon("plus"), "New run");
  const log = h(".scroll.talk");
  const failure = h(".fault");
  const opening = h(".scroll.opening");
  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    sendQuery();
  }
  const box = h("textarea", { rows: 1, "aria-label": "Message", onkeydown });
  const send = h("button.primary", { onclick: sendQuery }, "Send");
  const composer = h(".composer", { hidden: "" }, box, send);
  const map = machineMap(app);
  const element = h("section.pane", { "aria-label": "Try it" }, h(".split.trial", null,
    h(".column", null, h(".bar-row", null, where, anew), opening, log, composer), map.element));

  /** A request that got no reply is sent again under the same key, so it counts once. */
  async function say(event, data) {
    if (unsent?.data !== data || unsent.from !== id) unsent = { ask: "say", id: id ?? `try-${randomName()}`, key: randomName(), event, data, from: id };
    const { from, ...request } = unsent;
    await app.act(request);
    unsent = null;
    if (element.hidden || from !== id) return;
    if (id) wake();
    else app.go({ tab: "try", chat: request.id });
  }

  function wake() {
    session.isResting = false;
    feed.start();
  }

  async function sendQuery() {
    const text = box.value;
    if (!text.trim() || isSending || session?.run?.ended) return;
    isSending = true;
    app.showError("");
    try {
      await say("UserQueryReceived", JSON.stringify({ content: text }));
      if (box.value.startsWith(text)) box.value = box.value.slice(text.length);
      log.scrollTop = log.scrollHeight;
    } catch ({ message }) {
      app.showError(message);
    }
    isSending = false;
  }

  function showBeginning(reply) {
    beginning = reply;
    beginnings.stop();
    const form = ([event, schema]) => [h("h2", null, `Start a run with ${event}`), schema.description && h("p.hint", null, schema.description),
      schemaForm(schema, { label: `Start with ${event}`, button: (read) => actions.make("button.primary", null, () => (read() ? { event, data: read() } : null), "Start") })];
    const warning = "This is a real run: it calls the machine's models and tools, and is kept in the store.";
    fill(opening, reply.chat ? nothing("model", `Talk to ${app.about.machine}`, warning) : [Object.entries(reply.forms).map(form), h("p.hint", null, warning)]);
    layOut();
  }

  function show(reply) {
    const { talk, cards } = session;
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 60;
    session.after = reply.updates.at(-1)?.cursor ?? session.after;
    session.isResting = reply.updates.at(-1)?.type === "rested";
    session.run = { ...reply.run, ended: !["running", "waiting"].includes(reply.run.status) };
    for (const step of reply.path) session.path.push(step);
    talk.add(reply.updates, !session.isResting && !reply.waits.length); // a wait can be seen before the stream has come to rest

    const waits = new Map(reply.waits.map((item) => [item.id, item]));
    for (const item of reply.waits) {
      if (cards.has(item.id)) continue;
      cards.set(item.id, waitCard(app, { brief: true, onAnswered: () => element.hidden || wake() }));
      talk.place(item.id, cards.get(item.id).element);
    }
    for (const [child, card] of cards) {
      if (waits.has(child)) card.show(waits.get(child), reply.now);
      else if (cards.delete(child)) close(card);
    }
    layOut();
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }

  function close(card) {
    if (card.element.matches(":focus-within")) box.focus({ preventScroll: true });
    card.close();
  }

  function layOut() {
    const run = session?.run;
    [opening.hidden, log.hidden, anew.hidden] = [Boolean(id), !id, !id];
    composer.hidden = !beginning?.chat;
    send.ariaDisabled = String(Boolean(run?.ended));
    box.placeholder = run?.ended ? "This run has ended. Start a new one." : "Write a message";
    map.follow(app.about.machine, session?.path ?? []);
    // The stream is for end users, so it never says what a failure was.
    const why = run?.status === "failed" && session.path.findLast((step) => step.failure)?.failure;
    redraw(failure, [id, why], () => why && [prose(why, "pre"), app.runLink("a", id, "Open the run")]);
    const asks = session?.cards.size > 0;
    redraw(where, [id, run?.status, asks], () => (id ? [app.runLink("a.id", id, id), run && statusChip({ ...run, asks })] : h("b", null, "A new run")));
  }

  const beginnings = app.poll(() => ({ ask: "beginning" }), showBeginning);
  const feed = app.poll(() => ({ ask: "chat", id, after: session.after, at: session.run?.at }), show,
    { interval: () => (session.isResting === false ? WORKING_MS : RESTING_MS) });

  const closeCards = () => session?.cards.forEach((card) => card.close());
  return {
    element,
    enter(view) {
      if (view.chat !== id) {
        closeCards();
        id = view.chat;
        session = id ? { path: [], talk: transcript(() => !beginning?.chat), cards: new Map() } : null;
        fill(log, session?.talk.element, failure);
      }
      layOut();
      if (!beginning) beginnings.start();
      if (id) feed.start();
      else feed.stop();
    },
    leave() {
      feed.stop();
      beginnings.stop();
    },
    close() {
      closeCards();
      actions.close();
    },
  };
}
