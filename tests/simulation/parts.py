"""The events and final states that the simulated machines share."""

from stateward.engine import Event, Final

done, gave_up = Final("done"), Final("gave_up", status="failed")


class Open(Event, tag="SimulatedOpen"): ...


class Yes(Event, tag="SimulatedYes"): ...


class No(Event, tag="SimulatedNo"): ...


class Remark(Event, tag="SimulatedRemark"): ...


class Worked(Event, tag="SimulatedWorked"): ...
