// The explorer in a notebook. All that it shows is in the widget's state, so a view made later misses nothing.
import { h } from "./dom.js";
import { kernelLink } from "./kernel.js";
import { followTheme } from "./notebook.js";
import { mount } from "./viewer.js";

function render({ model, el }) {
  const host = h(".stateward-explorer", { "data-lm-suppress-shortcuts": "true", style: `--frame: 1px; --panes: ${model.get("height")}px` });
  el.append(host);
  const kernel = kernelLink(model, update, (problem) => viewer.showError(problem));
  const viewer = mount(host, model.get("acts") ? kernel.request : null);
  const listeners = {
    "change:base": update,
    "change:tail": update,
    "change:live": update,
    "change:focused": () => viewer.open(model.get("focused")),
    "msg:custom": ({ problem, done }) => problem && !done && viewer.showError(problem),
  };
  let base;
  function update() {
    viewer.live = model.get("live") && kernel.isHeard;
    viewer.disconnected = model.get("live") && !kernel.isHeard;
    if (base !== model.get("base")) viewer.update((base = model.get("base")));
    viewer.update(model.get("tail"));
  }
  for (const [name, listener] of Object.entries(listeners)) model.on(name, listener);
  const stopFollowing = followTheme((theme) => viewer.setTheme(model.get("theme") || theme));
  update();
  return () => {
    for (const [name, listener] of Object.entries(listeners)) model.off(name, listener);
    stopFollowing();
    kernel.close();
    viewer.close();
  };
}

export default { render };
