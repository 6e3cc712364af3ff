// Buttons that act on a run. A click counts only if the reader had time to see what it would do.
import { h } from "./dom.js";

const DELAY_MS = 600; // how long a button must stay in one place before it works; longer than a double click
const POLL_MS = 100;

/** An element's position in the layout. It ignores scrolling, since the reader causes that. */
function positionOf(element) {
  let { x, y, width } = element.getBoundingClientRect();
  if (!width || document.hidden) return null;
  for (let ancestor = element; ancestor; ancestor = ancestor.parentElement ?? ancestor.getRootNode().host) {
    x += ancestor.scrollLeft;
    y += ancestor.scrollTop;
  }
  return { x, y };
}

/** The buttons that answer the same thing. */
const groupOf = (button) => button.closest(".controls") ?? button.parentElement;

/**
 * The action buttons of one explorer. `act` carries a request to the agent, and returns a promise. The button emits
 * a "sending" event. If the promise fails it emits "refused", and `showError` gets the text unless a form has cancelled the event to show it.
 */
export function actionButtons(act, showError) {
  const buttons = new Map(); // each button's position, and when it got there
  const [made, sent] = [new WeakSet(), new WeakSet()];
  let timer;

  function update() {
    const now = performance.now();
    for (const [button, seen] of buttons) {
      const position = positionOf(button);
      const isStill = position && seen.position && Math.hypot(position.x - seen.position.x, position.y - seen.position.y) < 4;
      if (!isStill) Object.assign(seen, { position, since: now });
      const disabled = String(now - seen.since < DELAY_MS || sent.has(groupOf(button)));
      // Not the `disabled` attribute, which would lose the keyboard focus and suppress press events.
      if (button.ariaDisabled !== disabled) button.ariaDisabled = disabled;
      // Not `isConnected`: a notebook takes a whole cell out of the page for a while, and puts it back.
      if (!(button.getRootNode() instanceof ShadowRoot)) buttons.delete(button);
    }
    clearTimeout(timer);
    if (buttons.size) timer = setTimeout(update, POLL_MS);
  }

  /** Disable every button for the delay again, because the content around it has changed. */
  function restartDelay() {
    for (const seen of buttons.values()) seen.since = performance.now();
    queueMicrotask(update); // not at once, which would drop a new button that is not yet in the explorer
  }

  async function send(button, request) {
    const group = groupOf(button);
    sent.add(group);
    showError("");
    button.dispatchEvent(new Event("sending", { bubbles: true }));
    try {
      await act(request);
    } catch ({ message }) {
      const refused = new CustomEvent("refused", { bubbles: true, cancelable: true, detail: message });
      if (!button.checkVisibility({ visibilityProperty: true }) || button.dispatchEvent(refused)) showError(message);
    }
    sent.delete(group);
    restartDelay();
  }

  /** `request()` gives what to send, if anything. Until the reply, this button and those beside it do nothing. */
  function make(tag, attributes, request, ...children) {
    let pressedEarly = false;
    function isReady() {
      update();
      return button.ariaDisabled === "false";
    }
    function onkeydown(event) {
      if (![" ", "Enter"].includes(event.key)) return;
      if (event.repeat) event.preventDefault();
      else pressedEarly = !isReady();
    }
    function onclick(event) {
      const isDeliberate = !pressedEarly && event.detail < 2 && isReady();
      pressedEarly = false;
      const wanted = isDeliberate && request();
      if (wanted) send(button, wanted);
      restartDelay(); // so that any burst of clicks acts at most once
    }
    const onpointerdown = () => void (pressedEarly = !isReady());
    const button = h(tag, { ...attributes, type: "button", "aria-disabled": "true", onpointerdown, onkeydown, onclick }, children);
    made.add(button);
    buttons.set(button, {});
    queueMicrotask(update); // by then it is in the explorer
    return button;
  }

  /** Buttons that were taken out of the explorer are no longer watched. Call this when they are put back. */
  function watchAgain(element) {
    for (const button of element.querySelectorAll("button")) if (made.has(button)) buttons.set(button, {});
    queueMicrotask(update);
  }

  function close() {
    buttons.clear();
    clearTimeout(timer);
  }

  return { make, restartDelay, watchAgain, close };
}
