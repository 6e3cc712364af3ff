// The runs that the reader has ticked. Each is kept as it was when ticked, since an action applies only to that.
import { fill, h } from "../explorer/dom.js";
import { formatNumber } from "../explorer/labels.js";
import { actOnMany } from "./many.js";

/** `listing()` is the request for the list, from which Python finds all that match. `onActed` follows an action. */
export function selectionBar(app, listing, onActed) {
  const chosen = new Map();
  const boxes = new Map(); // for each box, whether it should be ticked
  let note = "", dialog;

  function set(runs, isChosen) {
    for (const { id, created, at } of runs) {
      if (isChosen) chosen.set(id, { id, created, at });
      else chosen.delete(id);
    }
    note = "";
    refresh();
  }

  function checkbox(label, runs) {
    const box = h("input", { type: "checkbox", "aria-label": label, onchange: () => set(runs(), box.checked) });
    boxes.set(box, () => runs().length > 0 && runs().every((run) => chosen.has(run.id)));
    return h("label", null, box);
  }

  function refresh() {
    for (const [box, isTicked] of boxes) {
      if (box.getRootNode() instanceof ShadowRoot) box.checked = isTicked();
      else boxes.delete(box);
    }
    fill(total, chosen.size ? `${formatNumber(chosen.size)} selected${note}` : "None selected");
    act.ariaDisabled = String(!chosen.size);
    none.classList.toggle("unseen", !chosen.size);
  }

  function clear() {
    set([...chosen.values()], false);
  }

  async function selectAll() {
    const request = JSON.stringify(listing());
    try {
      const { runs, more } = await app.ask({ ask: "select", of: listing() });
      if (request !== JSON.stringify(listing())) return;
      chosen.clear();
      set(runs, true);
      note = more ? ", the most at once" : "";
      refresh();
    } catch (error) {
      app.showError(error.message);
    }
  }

  function open() {
    if (!chosen.size) return;
    dialog = actOnMany(app, [...chosen.values()], () => {
      clear();
      if (element.checkVisibility()) onActed();
    });
    element.closest(".console").append(dialog);
    dialog.showModal();
  }

  const total = h("span.selected", { role: "status" }, "None selected");
  const act = h("button.primary", { onclick: open, "aria-disabled": "true" }, "Act…");
  const none = h("button.plain.unseen", { onclick: clear }, "Deselect");
  const element = h(".selection", null, app.about.acts && [h("button", { onclick: selectAll }, "Select all"), act, total, none]);

  return {
    element,
    refresh,
    clear,
    box: (run) => checkbox(`Select ${run().id}`, () => [run()]),
    boxForAll: (runs) => checkbox("Select this page", runs),
    leave: () => dialog?.close(),
  };
}
