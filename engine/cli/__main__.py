import sys

from stateward.engine.cli import main

sys.exit(main())
