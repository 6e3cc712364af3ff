"""`python -m tests.simulation SEED` prints all that happened under one seed, and what went wrong."""

import sys

from tests.simulation.scenario import Simulation

simulation = Simulation(int(sys.argv[1]))
store = "local" if simulation.local else "remote"
print(simulation.kind, simulation.scheduler.backend, store, *simulation.faults, sep=", ")
try:
    sys.exit("\n".join(simulation.play()) or 0)
finally:
    for line in simulation.history:
        print(*line)
