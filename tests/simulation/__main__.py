"""`python -m tests.simulation SEED` prints all that happened under one seed, and what went wrong."""

import sys

from tests.simulation.scenario import Simulation

simulation = Simulation(int(sys.argv[1]))
problems = simulation.play()
print(
    simulation.kind,
    simulation.scheduler.backend,
    "local" if simulation.local else "remote",
    *simulation.faults,
    sep=", ",
)
for line in simulation.history:
    print(*line)
sys.exit("\n".join(problems) or 0)
