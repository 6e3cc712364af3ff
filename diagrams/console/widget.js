// The console in a notebook. It asks the kernel over the widget's channel.
import { h } from "../explorer/dom.js";
import { kernelLink } from "../explorer/kernel.js";
import { followTheme } from "../explorer/notebook.js";
import { Lost } from "./connection.js";
import { mountConsole } from "./console.js";

const SILENCE = "The kernel does not answer, so this may be out of date. It may be busy with a cell. If it was restarted, run this cell again.";

function render({ model, el }) {
  const kernel = kernelLink(model, () => {});
  async function ask(request, isAction) {
    try {
      return JSON.parse(await kernel.request({ request }));
    } catch ({ message }) {
      throw new Lost(isAction ? message : "");
    }
  }
  const host = h(".stateward-console", { "data-lm-suppress-shortcuts": "true", style: `--frame: 1px; height: ${model.get("height")}px` });
  el.append(host);
  const page = mountConsole(host, { ask, silence: SILENCE });
  const stopFollowing = followTheme((theme) => page.setTheme(model.get("theme") || theme));
  return () => {
    stopFollowing();
    kernel.close();
    page.close();
  };
}

export default { render };
