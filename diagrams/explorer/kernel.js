// Requests to a notebook's kernel, and whether it is still there. A widget is not told when its kernel restarts.

const SILENCE_MS = 5000; // the kernel sends a beat each second while it follows a run, and one for each request
const NO_KERNEL = "The kernel has not answered. If it is busy, it will do this when it is free. If it was restarted, run the cell again.";

/**
 * A request is sent with a `ticket`. The kernel sends a message with that ticket when it has the request, and one
 * with `done` as well when it has finished. `onchange` is called when `isHeard` changes. `onlate` gets the problem, or "",
 * of a request that was done after its promise had given up.
 */
export function kernelLink(model, onchange, onlate) {
  const waiting = new Map(); // by ticket
  let silence;
  const link = {
    isHeard: true,
    request: (request) => new Promise((resolve, reject) => {
      const ticket = Math.random().toString(36).slice(2); // every view of a widget gets every reply
      function giveUp() {
        reject(new Error(NO_KERNEL));
        waiting.set(ticket, { resolve: () => onlate?.(""), reject: ({ message }) => onlate?.(message) });
      }
      waiting.set(ticket, { resolve, reject, timer: setTimeout(giveUp, SILENCE_MS) });
      try {
        model.send({ ...request, ticket });
      } catch {
        reject(new Error("This explorer's kernel has gone, so nothing was sent. Run the cell again."));
      }
    }),
    close() {
      clearTimeout(silence);
      model.off("msg:custom", onmessage);
    },
  };
  function setHeard(isHeard) {
    if (isHeard === link.isHeard) return;
    link.isHeard = isHeard;
    onchange();
  }
  function listen() {
    clearTimeout(silence);
    silence = setTimeout(() => setHeard(false), SILENCE_MS);
  }
  function onmessage({ ticket, done, problem, reply }) {
    listen();
    setHeard(true);
    const request = waiting.get(ticket);
    clearTimeout(request?.timer);
    if (!request || !done) return;
    waiting.delete(ticket);
    if (problem) request.reject(new Error(problem));
    else request.resolve(reply);
  }
  model.on("msg:custom", onmessage);
  listen();
  return link;
}
