// One run that waits for a person: what it asks, and the controls that answer it.
//
// A card never changes by itself, since its reader may be about to press a button. It says that there is news, and
// sends nothing until they have looked.
import { answerControls } from "../explorer/answers.js";
import { chip, fill, h, icon, paged } from "../explorer/dom.js";
import { parse, preview } from "../explorer/labels.js";
import { requestOf } from "../explorer/requests.js";
import { fields, prose } from "../explorer/values.js";
import { redraw } from "./steady.js";
import { ago, exactTime, timeLeft } from "./words.js";

export const KINDS = {
  approval: ["approval", "escalate"],
  question: ["question", "working"],
  escalation: ["escalation", "failed"],
  handed_over: ["handed over", "failed"],
  held: ["held fork", "plain"],
  event: ["waits", "plain"],
};

const versionOf = (item) => item && [item.created, item.at, item.newer].join();

/** `next` is a link to offer once it is answered. A `brief` card is for a chat, which shows the rest. */
export function waitCard(app, { onAnswered, next, brief = false }) {
  let shown, latest, sent, isSending = false, isTouched = false;
  const actions = app.actionButtons(act);
  const [about, controls, history, times] = [h(".asked"), h(".acts"), h(".asked"), h("span.times")];
  const news = h(".card-news", { role: "status" });
  const element = h(brief ? "article.card.brief" : "article.card", { tabindex: -1, oninput: () => (isTouched = true) }, about, controls, news, history);

  async function act(request) {
    if (versionOf(latest) !== versionOf(shown)) throw new Error(latest ? "This has changed, so nothing was sent. Show the change first." : "This no longer waits, so nothing was sent.");
    isSending = true;
    showNews();
    try {
      await app.act({ ask: "act", request, newer: shown.newer });
      [sent, latest, isTouched] = [request.event ? `${request.event} was sent.` : "It was resumed.", null, false];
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
    const request = requestOf(item.takes, data);
    const [word, tone] = KINDS[item.kind];
    element.dataset.tone = tone;
    fill(about,
      h(".head", null, chip(word, tone), times, !brief && app.runLink("a.open", item.id, "Open the run", icon("next"))),
      !(brief && request) && h("h2", null, item.kind === "approval" && data.name ? `Approve ${data.name}?` : item.kind === "question" ? "A question" : item.asked),
      !brief && h("p.hint", null, [item.actor && `For ${item.actor}`, preview(item.metadata), `${item.machine} in ${item.state}`, item.id].filter(Boolean).join(" · ")),
      request && h(".request", null, request),
      !brief && item.first && part("It began with", prose(item.first)),
      item.why !== data.reason && part("Why", item.why && prose(item.why)),
      item.newer > 0 && h(".callout", { tone: "retry" }, h("b", null, "The user has written since"), lines("ul", item.newer_queries)));
    fill(history, !brief && [part("What was tried", lines("ol", item.tried)), !request && item.kind === "event" && part("It came here with", fields(data))]);
    // The same question keeps its form, with whatever has been typed in it.
    redraw(controls, [item.created, item.state, item.event, item.forms, sent && item.at], () => controlsFor(item));
    sent = null;
    actions.restartDelay();
  }

  function controlsFor(item) {
    const seen = () => ({ run: shown.id, created: shown.created, at: shown.at });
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
    const state = isSending ? "sending" : sent ? "sent" : !latest ? "gone" : versionOf(latest) !== versionOf(shown) ? "changed" : "";
    element.dataset.state = state;
    controls.hidden = state === "sent";
    const note = (tone, iconName, text, action) => h(".callout", { tone }, icon(iconName), h("span", null, text), action);
    redraw(news, state, () => ({
      sending: () => note("plain", "timer", "Sending, and waiting for the run to come to rest…"),
      sent: () => note("done", "yes", sent, next),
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
