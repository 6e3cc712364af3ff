// One run in the explorer, fed by polling.
import { fill, h, icon } from "../explorer/dom.js";
import { mount } from "../explorer/viewer.js";
import { nothing } from "./words.js";

const NO_NEWS = JSON.stringify({ machines: {}, setups: [], runs: [] });

export function runView(app) {
  const back = app.link("a.back", () => ({ ...app.view, run: null }), icon("back"), "Back");
  const holder = h(".embedded");
  const element = h("section.pane.one", { "aria-label": "The run" }, h(".bar-row", null, back), holder);
  let id, viewer, cursor, forks, wanted;

  const feed = app.poll(() => ({ ask: "run", id, forks, cursor }), show, { interval: () => 500, fail });

  function show(reply) {
    if (!viewer) {
      const host = h("");
      fill(holder, host);
      viewer = mount(host, app.about.acts ? act : null, { hasThemeButton: false });
      viewer.setTheme(app.theme);
      viewer.live = app.isLive;
    }
    cursor = reply.cursor;
    if (reply.text) viewer.update(reply.text);
    if (wanted) viewer.open(wanted);
    wanted = null;
  }

  async function act(request) {
    const shown = id;
    const { fork, failing } = await app.act({ ask: "act", request });
    if (shown !== id || element.hidden) return;
    if (failing) viewer.showError(`The run is still failing: ${failing}`);
    if (fork) forks.push((wanted = fork));
    feed.start();
  }

  function fail(message) {
    if (viewer) app.showError(message);
    else fill(holder, nothing("failure", "This run cannot be shown", message));
  }

  function close() {
    viewer?.close();
    viewer = null;
  }

  return {
    element,
    enter(view) {
      close();
      fill(holder, h("p.nothing.hint", null, `Opening ${view.run}…`));
      [id, wanted, cursor, forks] = [view.run, view.run, null, []];
      feed.start();
    },
    leave: feed.stop,
    close,
    setTheme: (theme) => viewer?.setTheme(theme),
    onLive() {
      if (!viewer) return;
      viewer.live = app.isLive;
      viewer.update(NO_NEWS);
    },
  };
}
