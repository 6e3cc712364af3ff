"""pydantic-evals' evaluators as what decides whether a live replay passes."""

from collections.abc import Sequence
from typing import Any

from stateward.engine.core.errors import StatewardError
from stateward.engine.core.events import Event
from stateward.engine.core.vocabulary import FinalResponseReady, UserQueryReceived
from stateward.engine.hooks.tracing import Tracing
from stateward.engine.runtime.outcome import Outcome


class ReplayTracing(Tracing):
    """The one observer that a live playback runs. Its spans go to the evaluators, and to no exporter of the user's."""


class Evaluators:
    """Give a playback the hook `tracing`, call `begin` before it, and await `judge` after it."""

    def __init__(self, evaluators: Sequence[Any]) -> None:
        try:
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import SimpleSpanProcessor
            from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
            from opentelemetry.sdk.trace.sampling import ALWAYS_ON
            from pydantic_evals.evaluators import Evaluator
        except ImportError:
            raise StatewardError(
                'evaluators= needs pydantic-evals. Install it with: pip install "stateward[evals]"'
            ) from None
        is_list = isinstance(evaluators, list | tuple)
        if not (is_list and evaluators and all(isinstance(each, Evaluator) for each in evaluators)):
            raise TypeError(
                "evaluators= needs a list of pydantic-evals evaluators, such as [EqualsExpected()] or "
                "dataset.evaluators. For a function of your own, use passes=."
            )
        self._evaluators, self._spans = evaluators, InMemorySpanExporter()
        provider = TracerProvider(ALWAYS_ON, shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self._spans))
        self.tracing = ReplayTracing(provider, content=True, id="evaluators")

    def begin(self) -> None:
        self._spans.clear()

    async def judge(self, stored: Outcome, replayed: Outcome) -> None:
        """Raises `AssertionError` unless some evaluator said true, and none said false or raised."""
        from pydantic_evals.evaluators import EvaluatorContext
        from pydantic_evals.online import run_evaluators
        from pydantic_evals.otel import SpanTree

        tree = SpanTree()
        tree.add_readable_spans(list(self._spans.get_finished_spans()))
        queries = stored.log.all(UserQueryReceived)
        context = EvaluatorContext[Any, Any, Any](
            name=stored.id,
            inputs=queries[-1].content if queries else stored._registry().event_of(stored.records[0]),
            output=_answer(replayed.event),
            expected_output=_answer(stored.event),
            metadata={"stored": stored, "replayed": replayed},
            duration=sum(span.duration.total_seconds() for span in tree.roots),
            attributes={},
            metrics={"requests": replayed.usage.calls, "tokens": replayed.usage.tokens},
            _span_tree=tree,
        )
        results, failures = await run_evaluators(self._evaluators, context)
        verdicts = [result for result in results if isinstance(result.value, bool)]
        objections = [f"{failure.name} raised {failure.error_message}" for failure in failures]
        objections += [f"{v.name} failed" + f": {v.reason}" * bool(v.reason) for v in verdicts if not v.value]
        if not verdicts and not failures:
            objections.append("No evaluator gave true or false, and a score alone decides nothing")
        if objections:
            raise AssertionError("; ".join(objections))


def _answer(event: Event) -> Any:
    """An assistant's text or structured answer, as most evaluators expect, or else the event itself."""
    if isinstance(event, FinalResponseReady):
        return event.content if event.output is None else event.output
    return event
