"""One machine with choices, `anywhere` and `otherwise=`, which is run on every backend."""

from stateward.engine import Choice, Event, Failed, Failure, Final, Machine, State, anywhere, state


class Ticket(Event):
    size: int = 0


class Tried(Event):
    pass


class Signed(Event):
    pass


class Withdrawn(Event):
    pass


def is_small(log, ticket):
    return ticket.size < 10


def is_huge(log, ticket):
    return ticket.size > 1_000


def is_passing(log, failure):
    return failure.kind == "transient"


def desk(patience=60, **options):
    """`deps` is a list, to which each try adds its input's name. A ticket of size n fails n % 10 times."""

    @state(repeatable=True)
    async def work(run, event: Ticket | Signed) -> Tried:
        run.deps.append(type(event).__name__)
        if run.log.count(Failed) < run.log.last(Ticket).size % 10:
            raise Failure("transient", "busy")
        return Tried()

    route, size, triage, answered = Choice("route"), Choice("size"), Choice("triage"), Choice("answered")
    sign, done, dropped = State("sign"), Final("done"), Final("dropped", status="failed")
    return Machine(
        "desk",
        route.on(Ticket).when(is_small).to(work),
        route.on(Ticket).to(size),
        size.on(Ticket).when(is_huge).to(dropped),
        size.on(Ticket).to(sign),
        sign.on(Signed).to(answered),
        sign.after(patience).to(answered),
        answered.on(Signed).to(work),
        answered.on(Event).to(dropped),
        work.on(Tried).to(done),
        work.on(Failed).to(triage),
        triage.on(Failed).when(is_passing).at_most(2, otherwise=dropped).to(work, again=True),
        anywhere.on(Failed).to(dropped),
        anywhere.on(Withdrawn).to(dropped),
        initial=route,
        **options,
    )


PATHS = {
    0: "route work done",
    2: "route work triage work triage work done",
    3: "route work triage work triage work triage dropped",
    5_000: "route size dropped",
    20: "route size sign",
}
