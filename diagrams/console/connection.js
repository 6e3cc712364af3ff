// Asking Python, once or again and again, and noticing when it does not answer.

const POLL_MS = 1000, MAX_PAUSE_MS = 10_000;
const PATIENCE_MS = 6000; // how long a reading may take before the reader is told

/** No reply came, so it is not known whether the request arrived. */
export class Lost extends Error {}

/**
 * `send(request, isAction)` gives a promise of the reply, and rejects with `Lost`.
 * `onLoss` is given that error, or null once a reply has come. Nothing is polled unless `isWatched()`.
 */
export function connect(send, { onLoss, onError, isWatched }) {
  let lastReply = 0, isLost = false;

  function report(error) {
    isLost = Boolean(error);
    onLoss(error);
  }

  async function ask(request, isAction = false) {
    const asked = performance.now();
    const patience = isAction ? null : setTimeout(() => lastReply < asked && report(new Lost()), PATIENCE_MS);
    let reply;
    try {
      reply = await send(request, isAction);
    } catch (error) {
      report(error);
      throw error;
    } finally {
      clearTimeout(patience);
    }
    lastReply = performance.now();
    report(null);
    if (reply.error) throw new Error(reply.error);
    return reply;
  }

  /** An action is never sent twice by itself, since the first may have arrived. */
  async function act(request) {
    try {
      return await ask(request, true);
    } catch (error) {
      if (!(error instanceof Lost)) throw error;
      throw new Error(error.message || "No reply came, so this may or may not have been done. Look at the run before you try again.");
    }
  }

  /**
   * Keep `show` fed with replies to `request()`. `start` begins afresh, and drops the reply to an earlier request.
   * Between requests it rests for `interval()` ms, or for `rest` times as long as one takes if that is longer.
   * While Python is silent only the `probe` asks, so that requests do not pile up behind a busy kernel.
   */
  function poll(request, show, { interval = () => POLL_MS, fail = onError, probe = false, rest = 3 } = {}) {
    let timer, current, lastTook = 0, hasFailed = false;
    async function read(turn) {
      const began = performance.now();
      try {
        const reply = isWatched() && (probe || !isLost) && (await ask(request()));
        if (reply && turn === current) {
          if (hasFailed) onError("");
          hasFailed = false;
          show(reply);
        }
      } catch (error) {
        hasFailed = turn === current && !(error instanceof Lost);
        if (hasFailed) fail(error.message);
      }
      // A store that is slow twice running is asked less often, so that an open console leaves it to the runs.
      const took = isLost ? 0 : performance.now() - began;
      const pause = Math.max(interval(), Math.min(rest * took, rest * lastTook, MAX_PAUSE_MS));
      lastTook = took;
      if (turn === current) timer = setTimeout(read, pause, turn);
    }
    function stop() {
      clearTimeout(timer);
      current = null;
    }
    function start() {
      stop();
      read((current = {}));
    }
    return { start, stop };
  }

  return { ask, act, poll };
}
