// Live content that holds still for its reader.
import { fill, h, takeFocus } from "../explorer/dom.js";

const drawn = new WeakMap();

/** Draw an element's children again only if `data` has changed, so that focus and selected text are kept. */
export function redraw(element, data, draw) {
  const key = JSON.stringify(data);
  if (drawn.get(element) !== key) fill(element, draw());
  drawn.set(element, key);
}

/**
 * A list whose rows keep their places while the pointer or the focus is in it. Meanwhile they are updated in place,
 * one that has left the list is dimmed, and new ones wait behind the `notice` button.
 *
 * `make(item)` gives a row as `{ element, show(item) }`, and `keyOf(item)` identifies it.
 */
export function steadyList(element, keyOf, make) {
  let rows = new Map(), latest = [];
  const notice = h("button.news", { hidden: "", onclick: arrange });
  const isInUse = () => element.matches(":hover, :focus-within");

  function arrange() {
    const before = rows;
    rows = new Map(latest.map((item) => [keyOf(item), before.get(keyOf(item)) ?? make(item)]));
    for (const [key, row] of before) if (!rows.has(key)) row.element.remove();
    [...rows.values()].forEach((row, n) => element.children[n] === row.element || element.insertBefore(row.element, element.children[n] ?? null));
    refresh();
  }

  function refresh() {
    const items = new Map(latest.map((item) => [keyOf(item), item]));
    for (const [key, row] of rows) {
      row.element.classList.toggle("gone", !items.has(key));
      if (items.has(key)) row.show((row.item = items.get(key)));
    }
    const added = latest.filter((item) => !rows.has(keyOf(item))).length;
    notice.hidden = !added && rows.size === latest.length;
    fill(notice, added ? `Show ${added} new` : "Update the list");
  }

  return {
    notice,
    /** `isAsked` says that the reader asked for other items, and so expects the rows to move. */
    show(items, isAsked) {
      latest = items;
      if (isAsked || !rows.size || !isInUse()) arrange();
      else refresh();
    },
    /** The items on show that are still in the list. */
    items: () => [...rows.values()].filter((row) => !row.element.classList.contains("gone")).map((row) => row.item),
    get size() {
      return rows.size;
    },
  };
}

/** Let the up and down keys move the focus among the links in an element. */
export function arrowKeys(element) {
  element.addEventListener("keydown", (event) => {
    const by = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
    const row = [...element.children].find((child) => child.contains(event.target));
    if (!by || !row) return;
    event.preventDefault();
    const next = row[by];
    (next?.matches("a") ? next : next?.querySelector(event.target.localName))?.focus();
  });
  return element;
}

/**
 * Opening one of a list's links moves the focus to `target()` in `detail`, which is never a button that acts.
 * Escape there moves it back to the link. On a narrow screen `detail` replaces the list, and `back` is its way out.
 */
export function focusFollowsChoice(list, detail, back, target) {
  const toList = () => (list.querySelector("a[aria-current]") ?? list.querySelector("a"))?.focus();
  list.addEventListener("click", (event) => {
    const opened = event.defaultPrevented && event.target.closest("a"); // and not in another window
    if (!opened) return;
    for (const link of list.querySelectorAll("a")) link.ariaCurrent = link === opened ? "true" : null;
    takeFocus(target());
  });
  back.addEventListener("click", toList);
  detail.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || event.isComposing || event.target.closest("dialog")) return;
    if (list.checkVisibility()) toList();
    else back.click();
  });
}
