"""Where a chat waits from one turn to the next."""

from stateward.engine import Event, Group, State


class BetweenTurns(Group):
    """The three states in which a chat waits for a query, each named for how the last turn ended."""

    def __init__(self, prefix: str) -> None:
        self.answered: State[Event] = State(f"{prefix}answered")
        self.handed_over: State[Event] = State(f"{prefix}handed_over", role="escalate")
        self.interrupted: State[Event] = State(f"{prefix}interrupted")
        super().__init__(f"{prefix}between_turns", self.answered, self.handed_over, self.interrupted)
