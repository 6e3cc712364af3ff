// One run that waits for a person: what it asks, and the controls that answer it.
//
// A card never changes by itself, since its reader may be about to press a button. It says that there is news, and
// sends nothing until they have looked.
import { answerControls } from "../explorer/answers.js";
import { chip, fill, h, icon, paged } from "../explorer/dom.js";
import { parse, preview } from "../explorer/labels.js";
import { requestOf, warningOf } from "../explorer/requests.js";
import { fields, prose } from "../explorer/values.js";
import { redraw } from "./steady.js";
import { ago, exactTime, timeLeft } from "./words.js";

export const KINDS = {
  approval: ["approval", "escalate"],
  question: ["question", "working"],
  escalation: ["escalation", "failed"],
  handed_over: ["handed over", "failed"],
  in_doubt: ["call in doubt", "failed"],
  held: ["held fork", "plain"],
  event: ["waits", "plain"],
};

const HEADINGS = { escalation: "This run needs a person", handed_over: "The turn was handed over", in_doubt: "A call may or may not have taken effect", held: "This fork is held until it is resumed" };

const versionOf = (item) => item && [item.created, item.at, item.newer].join();

/** `next` is a link to offer once it is answered. A `brief` card is for a chat, which shows the rest. */
export function waitCard(app, { onAnswered, next, brief = false }) {
  let shown, latest, sent, sentBefore, answers = 0, isSending = false, isTouched = false;
  const actions = app.actionButtons(act);
  const [about, controls, times] = [h(".asked"), h(".acts"), h("span.times")];
  const news = h(".card-news", { role: "status" });
  const element = h(brief ? "article.card.brief" : "article.card", { tabindex: -1, oninput: () => (isTouched = true) }, about, controls, news);

  async function act(request) {
    if (versionOf(latest) !== versionOf(shown)) throw new Error(latest ? "This has changed, so nothing was sent. Show the change first." : "This no longer waits, so nothing was sent.");
    [isSending, sentBefore] = [true, null];
    showNews();
    try {
      const { failing } = await app.act({ ask: "act", request, newer: shown.newer });
      [sent, latest, isTouched] = [{ text: request.event ? `${request.event} was sent` : "It was resumed", failing }, null, false];
      answers += 1;
    } finally {
      const hadFocus = controls.matches(":focus-within");
      isSending = false;
      showNews();
      if (sent && hadFocus) (next ?? element).focus({ preventScroll: true });
      onAnswered();
    }
  }

  const part = (title, content) => content && h("section", null, h("h3", null, title), content);
  const lines = (tag, texts) => texts.length > 0 && h(tag, null, paged(texts, 10, (text) => prose(text, "li")));

  function draw() {
    const item = (shown = latest), data = parse(item.event);
    const { index, name, reason, ...call } = data; // the heading and "Why" have these, or they are the engine's own
    const isCall = item.kind === "approval" && name && call.arguments;
    const request = item.kind === "question" && data.text ? fields({ "asked by": name, arguments: data.arguments })
      : !isCall ? requestOf(item.takes, data, [])
      : call.approver ? requestOf(item.takes, call, parse(item.entries))
      : fields(call.arguments, { whole: true });
    const heading = isCall ? `Approve ${name}?` : item.kind === "question" ? item.asked : HEADINGS[item.kind] ?? `It waits for ${item.asked}`;
    const [word, tone] = KINDS[item.kind];
    element.dataset.tone = tone;
    fill(about,
      h(".head", null, chip(word, tone), times, !brief && app.runLink("a.open", item.id, "Open the run", icon("next"))),
      h("h2", null, heading),
      !brief && h("p.hint", null, [item.actor && `For ${item.actor}`, preview(item.metadata), `${item.machine} in ${item.state}`, item.id].filter(Boolean).join(" · ")),
      warningOf(item.warning),
      item.approvers && (call.requester ?? null) !== item.actor
        && h(".callout", { tone: "retry" }, `Asked for by ${call.requester ?? "nobody named"}, who did not start this chat.`),
      request && h(".request", null, request),
      item.kind !== "question" && part("Why", !item.warning.includes(item.why) && prose(item.why)),
      item.in_doubt.map(callInDoubt),
      !brief && item.kind !== "in_doubt" && (item.query ? part("The user wrote", prose(item.query)) : part("It began with", item.first && prose(item.first))),
      !brief && part("What was tried", lines("ol", item.tried)),
      !brief && !request && item.kind === "event" && part("It came here with", fields(data)),
      item.newer > 0 && h(".callout", { tone: "retry" }, h("b", null, "The user has written since"), lines("ul", item.newer_queries)));
    // The same question keeps its form, with whatever has been typed in it.
    redraw(controls, [item.created, item.state, item.event, item.forms, answers], () => controlsFor(item));
    [sentBefore, sent] = [sent, null];
    actions.restartDelay();
  }

  const seen = () => ({ run: shown.id, created: shown.created, at: shown.at, queries: shown.newer_queries });

  function callInDoubt({ name, key, why, arguments: given }) {
    const button = (happened, label) =>
      actions.make("button", null, () => ({ action: "send", ...seen(), event: "CallChecked", data: JSON.stringify({ key, happened }) }), label);
    return part(`In doubt: ${name}`, [
      prose(why),
      fields({ arguments: parse(given), "idempotency key": key }, { whole: true }),
      app.about.acts && h(".answers.checks", null, button(true, "It happened"), button(false, "It did not happen")),
    ]);
  }

  function controlsFor(item) {
    if (item.kind === "in_doubt") return null;
    if (!app.about.acts) return h("p.hint", null, `It takes ${item.takes.join(", ") || "a resume"}. This console only reads: to answer, open an agent's.`);
    if (item.kind === "held") return actions.make("button.primary", null, () => ({ action: "resume", ...seen() }), "Resume");
    if (!Object.keys(item.forms).length) return h("p.hint", null, "It belongs to another machine, so this agent cannot answer it.");
    return answerControls(item.forms, seen, actions);
  }

  function showChange() {
    draw();
    showNews();
    element.focus({ preventScroll: true });
  }

  function showNews() {
    const state = isSending ? "sending" : sent ? "sent" : !latest ? "gone" : versionOf(latest) !== versionOf(shown) ? "changed" : sentBefore ? "again" : "";
    element.dataset.state = state;
    for (const buttons of [controls, ...about.querySelectorAll(".checks")]) buttons.hidden = state === "sent";
    const note = (tone, iconName, text, action) => h(".callout", { tone }, icon(iconName), h("span", null, text), action);
    const result = ({ text, failing }, after = "") => (failing
      ? note("failed", "failure", `${text}, but the run is still failing: ${failing}`, next)
      : note("done", "yes", `${text}.${after}`, next));
    redraw(news, state, () => ({
      sending: () => note("plain", "timer", "Sending, and waiting for the run to come to rest…"),
      sent: () => result(sent),
      again: () => result(sentBefore, " The run waits again, as shown above."),
      gone: () => note("plain", "pause", "This no longer waits. Somebody has answered it, or its time ran out.", next),
      changed: () => note("retry", "failure", latest.newer > shown.newer ? "The user has written again." : "This has changed since you opened it.",
        h("button", { onclick: showChange }, "Show the change")),
    })[state]?.());
  }

  return {
    element,
    /** `item` is null if the run no longer waits. */
    show(item, now) {
      if (isSending) return;
      latest = item;
      if (item && (!shown || (sent && item.at !== shown.at))) draw();
      const due = item && exactTime(item.deadline ?? Infinity);
      fill(times, !brief && `asked ${ago(shown.updated, now)}`, due && `${brief ? "" : " · "}${timeLeft(item.deadline, now)}`);
      times.title = due ? `Until ${due}` : "";
      showNews();
    },
    isTouched: () => isTouched,
    close() {
      actions.close();
      element.remove();
    },
  };
}
