"""The command's entry. It is also installed as `stateward/__main__.py`, where it runs before the engine loads."""

import sys


def launch() -> None:
    try:
        from stateward.engine.cli import main
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(main())


if __name__ == "__main__":
    launch()
