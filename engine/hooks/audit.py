"""A line for every call: who, what, with which arguments, to what result, and how long it took."""

import json
import logging
import os
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from stateward.engine.core.events import Failed
from stateward.engine.core.messages import Reply
from stateward.engine.hooks.chain import failure_in
from stateward.engine.hooks.hook import POINTS, Call, Hook, Names, Point, Proceed
from stateward.engine.hooks.redaction import SECRETS_ONLY, Redact
from stateward.engine.loop import clock

_CALLS = tuple(point for point in POINTS if point != "state")


class Audit(Hook):
    """A hook that writes one JSON object for each call when it ends, to a logger or a JSON Lines file.

    The object has `time`, `run`, `actor`, `state`, `point`, `name`, `key`, `dependency`, `ok` and `seconds`. Where
    they apply, it also has `arguments`, `result`, `usage` and `failure`. Of a prompt it keeps only the last
    message.

    List it first, so that it also sees the calls that other hooks deny. It is an observer, so a write that fails is
    journalled and stops nothing.

    Args:
        to: A logger, or the path of a file to append to. By default it is the logger `stateward.audit`. A logger
            gets successes at the level INFO and failures at WARNING.
        content: Whether to include arguments, results and the messages of failures.
        redact: What to mask. Credentials are always masked, and `Redact()` masks personal data too.
        points: The kinds of call to write. By default, all but `"state"`.
        only: Limits the hook to calls with this name, dependency or model provider, or with any in a list.
        id: The hook's name in the journal and on diagrams.

    Raises:
        ValueError: The path is a folder, or its folder does not exist.
    """

    observer = True

    def __init__(
        self,
        to: logging.Logger | str | os.PathLike[str] | None = None,
        *,
        content: bool = True,
        redact: Redact = SECRETS_ONLY,
        points: Sequence[Point] = _CALLS,
        only: Names | None = None,
        id: str | None = None,
    ) -> None:
        to = logging.getLogger("stateward.audit") if to is None else to
        self._to = to if isinstance(to, logging.Logger) else Path(to).absolute()
        if isinstance(self._to, Path) and (self._to.is_dir() or not self._to.parent.is_dir()):
            raise ValueError(f"Audit cannot write {str(self._to)!r}. Name a file in a folder that exists.")
        self._content, self._redact = content, redact
        self._set_scope(points, only, id)

    async def wrap(self, call: Call, proceed: Proceed) -> Any:
        run, started = call.run, time.perf_counter()
        entry: dict[str, Any] = {
            "time": datetime.fromtimestamp(clock.now(), UTC).isoformat(timespec="milliseconds"),
            "run": run.id, "actor": run.actor, "state": run.state, "point": call.point, "name": call.name,
            "key": call.key, "dependency": call.dependency, "ok": False,
        }  # fmt: skip
        if self._content:
            entry["arguments"] = self._redact._report(call, call.input)
        try:
            result = await proceed()
        except Exception as error:
            entry["failure"] = self._failure(call, call.failure_of(error))
            raise
        except BaseException:
            entry["failure"] = {"kind": "unknown", "message": "it was interrupted."}
            raise
        else:
            if failure := failure_in(call, result):
                entry["failure"] = self._failure(call, failure)
            entry["ok"] = failure is None
            if self._content:
                entry["result"] = self._redact._report(call, result)
            if isinstance(result, Reply):
                entry["usage"] = result.usage.model_dump(exclude_defaults=True)
            return result
        finally:
            self._write(entry | {"seconds": clock.since(started)})

    def _failure(self, call: Call, failure: Failed) -> Any:
        facts = {"kind", "code", "source", "name", *(("message",) if self._content else ())}
        return self._redact._report(call, failure.model_dump(include=facts))

    def _write(self, entry: dict[str, Any]) -> None:
        line = json.dumps(entry)
        if isinstance(self._to, logging.Logger):
            self._to.log(logging.INFO if entry["ok"] else logging.WARNING, "%s", line, extra={"audit": entry})
            return
        # One append for each line keeps processes from interleaving. Reopening each time lets the file be rotated.
        with open(self._to, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(f"{line}\n".encode())
