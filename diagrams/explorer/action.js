// Buttons that act on a run. A click counts only if the reader had time to see what it would do.
import { h } from "./dom.js";

const SETTLE = 600; // milliseconds for which a button must have stayed in one place. A double click takes less
const POLL = 100;

/** Where an element is in the layout. Scrolling, which the reader does, leaves it the same. */
function placeOf(element) {
  let { x, y, width } = element.getBoundingClientRect();
  if (!width || document.hidden) return null;
  for (let above = element; above; above = above.parentElement ?? above.getRootNode().host) {
    x += above.scrollLeft;
    y += above.scrollTop;
  }
  return { x, y };
}

/** The action buttons of one explorer. `send` carries a request to the agent. */
export function actionButtons(send) {
  const buttons = new Map(); // each one's place, and since when it has been there
  let sent = new WeakSet(), timer;

  function update() {
    const now = performance.now();
    for (const [button, seen] of buttons) {
      const place = placeOf(button);
      const isStill = place && seen.place && Math.hypot(place.x - seen.place.x, place.y - seen.place.y) < 4;
      if (!isStill) Object.assign(seen, { place, since: now });
      const disabled = String(now - seen.since < SETTLE || sent.has(button.parentElement));
      // Not the `disabled` attribute, which would drop the keyboard's focus and hide the presses.
      if (button.ariaDisabled !== disabled) button.ariaDisabled = disabled;
      // Not `isConnected`: a notebook takes a whole cell out of the page for a while, and puts it back.
      if (!(button.getRootNode() instanceof ShadowRoot)) buttons.delete(button);
    }
    clearTimeout(timer);
    if (buttons.size) timer = setTimeout(update, POLL);
  }

  /** Have every button wait again, because what is around it has changed. */
  function unsettle() {
    for (const seen of buttons.values()) seen.since = performance.now();
    queueMicrotask(update); // not at once, which would drop a new button that is not yet in the explorer
  }

  /** `request()` gives what to send. After that, this button and those beside it do nothing until `release`. */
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
      const isMeant = !pressedEarly && event.detail < 2 && isReady();
      pressedEarly = false;
      if (isMeant) {
        sent.add(button.parentElement);
        send(request());
      }
      unsettle(); // so a run of clicks, however long, acts at most once
    }
    const onpointerdown = () => void (pressedEarly = !isReady());
    const button = h(tag, { ...attributes, "aria-disabled": "true", onpointerdown, onkeydown, onclick }, children);
    buttons.set(button, {});
    queueMicrotask(update); // by then it is in the explorer
    return button;
  }

  function release() {
    sent = new WeakSet();
    unsettle();
  }

  function close() {
    buttons.clear();
    clearTimeout(timer);
  }

  return { make, unsettle, release, close };
}
