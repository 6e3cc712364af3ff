// The console: its tabs, which of them is in view, and whether Python still answers.
import { actionButtons } from "../explorer/action.js";
import { fill, h, icon, iconButton } from "../explorer/dom.js";
import { formatNumber } from "../explorer/labels.js";
import { connect } from "./connection.js";
import { failuresTab } from "./failures.js";
import { inboxTab } from "./inbox.js";
import { runView } from "./run.js";
import { runsTab } from "./runs.js";
import { redraw } from "./steady.js";
import { trialTab } from "./trial.js";

const TABS = new Map([
  ["runs", ["Runs", runsTab]],
  ["inbox", ["Inbox", inboxTab]],
  ["failures", ["Failures", failuresTab]],
  ["try", ["Try it", trialTab]],
]);
const ABOUT_MS = 2000;

/**
 * `ask(request, isAction)` carries a request to Python, and `silence` is what to say when no reply comes.
 *
 * A view is a flat object of strings, such as `{ tab: "runs", status: "failed" }`. With `run`, that run is shown in the
 * explorer. `address` keeps the view in the page's address; without one it is only in memory.
 */
export function mountConsole(host, { ask, address, silence, onTitle }) {
  const panes = new Map(); // each is kept once made, so a half-filled form survives a look at another tab
  const tabs = new Map(), lastViews = new Map();
  let pane, isOnScreen = true;

  const connection = connect(ask, { onLoss, onError: showError, isWatched: () => isOnScreen && !document.hidden });

  /** What the panes share. `about` is the last reply to that request. */
  const app = {
    ...connection,
    act: (request) => connection.act(request).finally(() => host.isConnected && abouts.start()),
    view: address?.read() ?? {},
    about: null,
    theme: "",
    isLive: true,
    showError,
    /** Buttons that count a click only if they had been still for a moment. */
    actionButtons: (act) => actionButtons(act, showError),
    go(view) {
      app.view = tidy(view);
      address?.write(app.view);
      show();
    },
    change: (changes) => app.go({ ...app.view, ...changes }),
    /** A link to the view that `to()` gives. */
    link(tag, to, ...children) {
      const aim = () => link.setAttribute("href", address?.href(tidy(to())) ?? "#");
      function onclick(event) {
        if (address && (event.ctrlKey || event.metaKey || event.shiftKey)) return;
        event.preventDefault();
        app.go(to());
      }
      const link = h(tag, { onclick, onpointerenter: aim, onfocus: aim }, children);
      aim();
      return link;
    },
    runLink: (tag, id, ...children) => app.link(tag, () => ({ ...app.view, run: id }), children),
  };

  const tidy = (view) => Object.fromEntries(Object.entries(view).filter(([, value]) => value));
  const tabName = () => (tabs.get(app.view.tab)?.hidden === false ? app.view.tab : "runs");

  function show() {
    if (!app.about) return;
    const name = tabName(), key = app.view.run ? "run" : name, before = pane;
    lastViews.set(name, { ...app.view, run: null });
    for (const [other, tab] of tabs) tab.ariaCurrent = other === name ? "page" : null;
    if (!panes.has(key)) {
      panes.set(key, key === "run" ? runView(app) : TABS.get(key)[1](app));
      body.append(panes.get(key).element);
    }
    pane = panes.get(key);
    showError("");
    if (before && before !== pane) {
      if (before.element.matches(":focus-within")) before.focused = root.getRootNode().activeElement;
      before.leave();
      before.element.hidden = true;
    }
    pane.element.hidden = false;
    pane.enter(app.view);
    if (before === panes.get("run") && before !== pane && !header.matches(":focus-within")) (pane.focused ?? root).focus({ preventScroll: true });
    onTitle?.([app.view.run ?? TABS.get(name)[0], app.about.title, "Stateward"].join(" · "));
  }

  function showAbout(about) {
    const isFirst = !app.about;
    app.about = about;
    redraw(title, about.title, () => about.title);
    redraw(who, [about.acts, about.actor], () => (about.acts ? about.actor && [icon("person"), about.actor] : "read only"));
    fill(waiting, about.waiting > 0 && formatNumber(about.waiting));
    tabs.get("try").hidden = !about.acts;
    if (isFirst) show();
  }

  function onLoss(error) {
    if (app.isLive === !error && !error) return;
    app.isLive = !error;
    root.classList.toggle("lost", !app.isLive);
    fill(status, error ? "offline" : "live");
    loss.hidden = !error;
    const text = error && (error.message || silence);
    redraw(loss, text, () => text && [icon("failure"), text]);
    pane?.onLive?.();
  }

  function showError(text) {
    problem.hidden = !text;
    redraw(problem, text, () => text && [icon("failure"), h("span", null, text), iconButton("no", "Dismiss", () => showError(""))]);
  }

  function setTheme(theme) {
    root.style.colorScheme = (app.theme = theme) || "light dark";
    panes.get("run")?.setTheme(theme);
  }

  function toggleTheme() {
    const isDark = app.theme ? app.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    setTheme(isDark ? "light" : "dark");
  }

  const title = h("h1"), who = h(".actor"), waiting = h("span.count"), status = h("span.live", null, "live");
  for (const [name, [label]] of TABS) {
    const to = () => (name !== tabName() || app.view.run ? lastViews.get(name) : null) ?? { tab: name };
    tabs.set(name, app.link("a.tab", to, label, name === "inbox" && waiting));
  }
  tabs.get("try").hidden = true;
  const onkeydown = ({ key }) => key === "Enter" && opener.value.trim() && app.change({ run: opener.value.trim() });
  const opener = h("input.opener", { "aria-label": "Open a run by its id", placeholder: "Open a run by id", onkeydown });
  const header = h("header.top", null, title, h("nav", { "aria-label": "Views" }, [...tabs.values()]), opener, who, status,
    iconButton("theme", "Switch between light and dark", toggleTheme));
  const body = h(".body");
  // These lie over the page, since making room for them would move its buttons.
  const loss = h(".toast", { role: "alert", tone: "retry", hidden: "" });
  const problem = h(".toast", { role: "alert", tone: "failed", hidden: "" });
  const root = h(".explorer.console", { tabindex: -1 }, header, body, h(".toasts", null, loss, problem));
  // The two page.py files define the styles when they bundle the modules.
  host.attachShadow({ mode: "open" }).append(h("style", null, STYLE), h("style", null, CONSOLE_STYLE), root);
  setTheme("");

  const screen = new IntersectionObserver((entries) => (isOnScreen = entries.at(-1).isIntersecting));
  screen.observe(host);
  const abouts = app.poll(() => ({ ask: "about" }), showAbout, { interval: () => (app.about ? ABOUT_MS : 500), probe: true });
  abouts.start();

  return {
    setTheme,
    readAddress() {
      app.view = address.read();
      show();
    },
    close() {
      screen.disconnect();
      abouts.stop();
      for (const each of panes.values()) {
        each.leave();
        each.close?.();
      }
    },
  };
}
