"""Noticing that a strategy is not working, and changing it, through recorded events and guarded rows."""

from stateward.engine.correction.breaker import Breaker, ServiceDegraded, ServiceRestored
from stateward.engine.correction.confirming import Confirm, NotYet, confirm
from stateward.engine.correction.diagnosis.stated import register_error
from stateward.engine.correction.monitor import Health, Monitor, observe
from stateward.engine.correction.notifiers import (
    LogNotifier,
    MailNotifier,
    Notice,
    Notified,
    Notifier,
    WebhookNotifier,
    notifier,
)
from stateward.engine.correction.paging import page
from stateward.engine.correction.switching import Chosen, Learned, Switch
from stateward.engine.correction.tuning import Knob, Tuned, tune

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
    "WebhookNotifier",
    "confirm",
    "notifier",
    "observe",
    "page",
    "register_error",
    "tune",
]
