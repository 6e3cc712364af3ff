// The inbox: all that waits for a person, and beside it the one that is being answered.
import { h, icon, takeFocus } from "../explorer/dom.js";
import { count } from "../explorer/labels.js";
import { KINDS, waitCard } from "./card.js";
import { selectionBar } from "./selection.js";
import { arrowKeys, focusFollowsChoice, redraw, steadyList } from "./steady.js";
import { pager } from "./table.js";
import { ago, exactTime, filterBox, nothing, starterBoxes, timeLeft } from "./words.js";

const SOON = 3600; // seconds before a deadline, from which it stands out

export function inboxTab(app) {
  let filter, page, chosen, now, isAsked;
  const cards = new Map(); // by run, so that what was typed for one outlasts a look at another

  const boxes = [filterBox(app, "state", "State"), ...starterBoxes(app)];
  const items = arrowKeys(h(".entries"));
  const list = steadyList(items, (item) => `${item.created} ${item.id}`, row);
  const selection = selectionBar(app, () => ({ ask: "inbox", ...filter }), () => feed.start());
  const pages = pager(app);
  const empty = h("");
  const scroller = h(".scroll", null, items, empty);
  const over = h("");
  const holder = h(".scroll.reading", null, over);
  const back = app.link("a.back.narrow", () => ({ ...app.view, item: null }), icon("back"), "Inbox");
  const reading = h(".column.chosen", null, back, holder, h("p.hint.keys", null, "Esc returns to the list"));
  const opened = () => cards.get(chosen)?.element ?? holder; // which has the focus until the card has come
  focusFollowsChoice(items, reading, back, opened);
  const unchosen = h(".column.unchosen", null, nothing("person", "Choose what to answer", "You will see what is asked, why, and what was tried."));
  const split = h(".split.master", null, h(".listing.index", null, scroller, list.notice), reading, unchosen);
  const element = h("section.pane", { "aria-label": "Inbox" },
    h(".bar-row.of-index", { role: "search" }, app.about.acts && h("span.tick", null, selection.boxForAll(list.items)), boxes),
    split, h(".bar-row.foot.of-index", null, selection.element, pages.element));

  function row(first) {
    let item = first;
    const link = app.link("a.entry", () => ({ ...app.view, item: item.id }));
    function show(latest) {
      item = latest;
      const [word, tone] = KINDS[item.kind];
      const due = exactTime(item.deadline ?? Infinity) && timeLeft(item.deadline, now);
      link.ariaCurrent = item.id === chosen ? "true" : null;
      redraw(link, [item, due, ago(item.updated, now)], () => [
        h(".head", null, h("b", null, item.title), h("time", { title: exactTime(item.updated) }, ago(item.updated, now))),
        h(".line-of", null, [item.actor, item.chat, item.note].filter(Boolean).join(" · ")),
        h(".tail", null, item.warning ? h("span.chip.warned", { tone: "failed", title: item.warning }, icon("failure"), "may repeat") : h("span.chip", { tone }, word),
          item.newer > 0 && h("span.chip", { tone: "retry" }, item.warning ? `${item.newer} newer` : count(item.newer, "newer message")),
          h("span"), due && h("time", { tone: item.deadline - now < SOON ? "failed" : null, title: exactTime(item.deadline) }, due)),
      ]);
    }
    return { element: h(".ticked", null, app.about.acts && h("span.tick", null, selection.box(() => item)), link), show };
  }

  function showList(reply) {
    now = reply.now;
    list.show(reply.runs, isAsked);
    if (isAsked) scroller.scrollTop = 0;
    isAsked = false;
    const isNarrowed = Object.values(filter).some(Boolean) || page;
    redraw(empty, [list.size > 0, isNarrowed], () => !list.size && (isNarrowed
      ? nothing("note", "Nothing that waits matches", app.link("a", () => ({ tab: "inbox" }), "Show the whole inbox"))
      : nothing("yes", "Nothing waits for a person", "Approvals, questions and escalations appear here.")));
    split.classList.toggle("bare", !list.size && !chosen);
    pages.show(reply);
    selection.refresh();
  }

  /** The item below the one just answered, or else the first that is left. */
  function nextLink(id) {
    const listed = list.items().map((item) => item.id), below = listed.slice(listed.indexOf(id) + 1);
    function to() {
      const left = list.items().map((item) => item.id).filter((other) => other !== id);
      return { ...app.view, item: below.find((other) => left.includes(other)) ?? left[0] };
    }
    const link = app.link("a.next", to, "Next", icon("next"));
    link.addEventListener("click", () => takeFocus(chosen ? opened() : scroller));
    return link;
  }

  function showItem(reply) {
    if (reply.item && !cards.has(chosen)) {
      cards.set(chosen, waitCard(app, { onAnswered, next: nextLink(chosen) }));
      holder.append(cards.get(chosen).element);
      if (element.getRootNode().activeElement === holder) takeFocus(opened());
    }
    const card = cards.get(chosen);
    card?.show(reply.item, reply.now);
    redraw(over, card ? null : chosen, () => !card && nothing("yes", "This does not wait for anyone now", app.runLink("a", chosen, "Open the run")));
  }

  function onAnswered() {
    if (element.hidden) return;
    feed.start();
    if (chosen) itemFeed.start();
  }

  const feed = app.poll(() => ({ ask: "inbox", ...filter, after: page }), showList);
  const itemFeed = app.poll(() => ({ ask: "item", id: chosen }), showItem);

  return {
    element,
    enter(view) {
      const wanted = Object.fromEntries(boxes.map(({ name }) => [name, view[name]]));
      const isOtherFilter = JSON.stringify(wanted) !== JSON.stringify(filter);
      if (isOtherFilter) selection.clear();
      isAsked ||= isOtherFilter || page !== view.after;
      for (const [id, card] of cards) {
        card.element.hidden = id !== view.item;
        if (card.element.hidden && !card.isTouched() && cards.delete(id)) card.close();
      }
      [filter, page, chosen] = [wanted, view.after, view.item];
      for (const input of boxes) input.value = filter[input.name] ?? "";
      [reading.hidden, unchosen.hidden] = [!chosen, Boolean(chosen)];
      element.classList.toggle("has-chosen", Boolean(chosen));
      feed.start();
      if (chosen) itemFeed.start();
      else itemFeed.stop();
    },
    leave() {
      feed.stop();
      itemFeed.stop();
      selection.leave();
    },
    close: () => cards.forEach((card) => card.close()),
  };
}
