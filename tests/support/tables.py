"""Parts for tables that are checked but not run."""

from stateward.engine import Event, Final, state


class Go(Event):
    pass


class Again(Event):
    pass


class Done(Event):
    pass


done, failed = Final("done"), Final("failed", status="failed")


def maybe(log, event):
    raise NotImplementedError("a check never asks a guard")


def working(name, returns=Done):
    def activity(run, event) -> returns:
        raise NotImplementedError("a check never runs an activity")

    return state(name=name)(activity)
