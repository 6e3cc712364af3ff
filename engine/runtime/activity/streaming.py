"""A model's streamed reply on its way to watchers: in whole characters, and with inline reasoning told apart."""

from stateward.engine.core.events import is_event
from stateward.engine.core.messages import Chunk
from stateward.engine.core.reasoning import Kind, ReasoningStream
from stateward.engine.core.text import fix_surrogates
from stateward.engine.core.vocabulary import FinalResponseReady
from stateward.engine.hooks.hook import Hook, Point
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.backend import ActivityHost
from stateward.engine.runtime.watcher import Draft


def is_checked(run: ActivityContext) -> bool:
    """Whether the state's answer must pass a `refine` or a hook at "output" before a user may see it."""
    checked = run.run_state.table.checked.values()
    return any(node.name in checked for node in run.node.self_and_ancestors) or bool(_hooks(run, "output"))


def is_for_the_user(run: ActivityContext) -> bool:
    """Whether what is streamed in this context may be shown as the chat's answer while it is written."""
    gives_answer = any(is_event(kind) and issubclass(kind, FinalResponseReady) for kind in run.node.returns)
    if not gives_answer or run._key is not None or run.host.journal.parent is not None or is_checked(run):
        return False
    return not any(_may_change_result(h, p) for p in ("model", "state") for h in _hooks(run, p))


def _may_change_result(hook: Hook, point: Point) -> bool:
    if type(hook).after is Hook.after and "after" not in vars(hook):
        return False
    from stateward.engine.hooks.redaction import Redact  # importing the engine loads no ready-made hook

    return not (point == "model" and type(hook) is Redact)  # there it masks only the prompt


def _hooks(run: ActivityContext, point: Point) -> list[Hook]:
    services = run.host.services
    hooks = services.hooks_at(point, run.node) if point in services.points else []
    return [h for h in hooks if not h.observer and (point != "output" or h._covers(run.state, None))]


class ReplyStream:
    """The chunks of one try at a model call. `tries` counts this one.

    If its text is the chat's, `request` is the `seq` of the request, and streams can read that text until `close`.
    """

    def __init__(self, run: ActivityContext, key: str, tries: int, request: int | None) -> None:
        self._output = _Output(run, key, tries, request)
        self._splitter = ReasoningStream(self._output.publish, self._output.start_over)
        self._high_surrogate: tuple[Kind, str] | None = None
        """The first half of a surrogate pair that ended a chunk, kept back for the next one."""

    @property
    def text(self) -> str:
        """The answer so far."""
        return "".join(self._output.text)

    def close(self) -> None:
        self._output.close()

    def feed(self, chunk: Chunk) -> None:
        text = chunk.text
        if self._high_surrogate or not text.isascii():
            kind, half = self._high_surrogate or (chunk.kind, "")
            if kind != chunk.kind:
                self._route(kind, fix_surrogates(half))
                half = ""
            text, self._high_surrogate = half + text, None
            if "\ud800" <= text[-1:] <= "\udbff":
                text, self._high_surrogate = text[:-1], (chunk.kind, text[-1])
            text = fix_surrogates(text)
        if text:
            self._route(chunk.kind, text)

    def finish(self, split: tuple[str, str] | None, whole: str) -> None:
        """Send what is left. `whole` is the reply's text, and `split` its reasoning and answer if it had both."""
        if self._high_surrogate:
            self._route(self._high_surrogate[0], fix_surrogates(self._high_surrogate[1]))
        self._splitter.finish()
        reasoning, answer = split or ("", whole)
        # Only the whole text settles some doubts about a lone closing tag.
        if (split or "</think>" in whole) and self._output.text and self.text != answer:
            self._output.start_over()
            self._output.publish("reasoning", reasoning)
            self._output.publish("text", answer)

    def _route(self, kind: Kind, text: str) -> None:
        if kind == "text":
            self._splitter.feed(text)
        else:
            self._output.publish(kind, text)


class _Output:
    """Sends chunks to watchers. It is apart from `ReplyStream` so that the splitter's callbacks make no cycle."""

    def __init__(self, run: ActivityContext, key: str, tries: int, request: int | None) -> None:
        self._run, self._call, self._tries = run, key, tries
        self._watcher = run.host.services.watcher
        self.text: list[str] = []
        self._draft: Draft | None = None
        if request is not None:
            self._share(request)

    def _share(self, request: int) -> None:
        self._draft = Draft(request, self.text)
        self._watcher.set_draft(self._run.host.id, self._draft)

    def close(self) -> None:
        if self._draft is not None:
            self._watcher.drop_draft(self._run.host.id, self._draft)
            self._draft = None

    def start_over(self) -> None:
        """A change of `Chunk.call` tells readers to discard the text that they have."""
        self._call, self.text = f"{self._call}+", []
        if self._draft is not None:
            self._share(self._draft.request)

    def publish(self, kind: Kind, text: str) -> None:
        host = self._run.host
        if kind == "text":
            self.text.append(text)
            for follower in self._watcher.followers.get(host.id, ()) if self._draft else ():
                follower.wake()
        if text and host.services.watcher.listeners:
            attempt = self._run.attempt + host.interpreter.run_state.resumes + self._tries - 1
            chunk = Chunk(text=text, kind=kind, run=host.id, call=self._call, attempt=attempt)
            reader: ActivityHost | None = host
            while reader is not None:
                host.services.watcher.stream(reader.id, reader.interpreter.run_state.seq, chunk)
                reader = reader.parent
