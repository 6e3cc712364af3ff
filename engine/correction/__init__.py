"""Noticing that a strategy is not working, and changing it, through recorded events and guarded rows."""

from typing import TYPE_CHECKING

from stateward.engine.core.verdicts import Verdict
from stateward.engine.correction.events import (
    Chosen,
    Health,
    Learned,
    Notified,
    NotYet,
    ServiceDegraded,
    ServiceRestored,
    Tuned,
)
from stateward.engine.lazy import on_first_use

__all__ = [
    "Breaker",
    "Chosen",
    "Confirm",
    "Health",
    "Knob",
    "Learned",
    "LogNotifier",
    "MailNotifier",
    "Monitor",
    "NotYet",
    "Notice",
    "Notified",
    "Notifier",
    "ServiceDegraded",
    "ServiceRestored",
    "Switch",
    "Tuned",
    "Verdict",
    "WebhookNotifier",
    "confirm",
    "judge",
    "notifier",
    "observe",
    "page",
    "refine",
    "register_error",
    "tune",
]

if TYPE_CHECKING:
    from stateward.engine.correction.breaker import Breaker
    from stateward.engine.correction.confirming import Confirm, confirm
    from stateward.engine.correction.diagnosis.stated import register_error
    from stateward.engine.correction.judging import judge
    from stateward.engine.correction.monitor import Monitor, observe
    from stateward.engine.correction.notifiers import (
        LogNotifier,
        MailNotifier,
        Notice,
        Notifier,
        WebhookNotifier,
        notifier,
    )
    from stateward.engine.correction.paging import page
    from stateward.engine.correction.refining import refine
    from stateward.engine.correction.switching import Switch
    from stateward.engine.correction.tuning import Knob, tune
else:
    __getattr__, __dir__ = on_first_use(
        __name__,
        {
            "Breaker": "breaker",
            "Confirm": "confirming",
            "Knob": "tuning",
            "LogNotifier": "notifiers",
            "MailNotifier": "notifiers",
            "Monitor": "monitor",
            "Notice": "notifiers",
            "Notifier": "notifiers",
            "Switch": "switching",
            "WebhookNotifier": "notifiers",
            "confirm": "confirming",
            "judge": "judging",
            "notifier": "notifiers",
            "observe": "monitor",
            "page": "paging",
            "refine": "refining",
            "register_error": "diagnosis.stated",
            "tune": "tuning",
        },
    )
