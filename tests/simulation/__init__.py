"""A deterministic simulation: several agents share one store, on virtual time, while things go wrong.

A seed decides everything, so a failing seed replays exactly: `python -m tests.simulation SEED` prints its history.

    scheduler.py   the event loops and threads, with no real time and no real concurrency
    process.py     one simulated process: its agent, and its connection to the store
    machines.py    what runs, and the outside world that its effects land in
    scenario.py    the clients, and the faults
    oracle.py      what must be true afterwards, judged from the journal and the clients' own notes
"""
