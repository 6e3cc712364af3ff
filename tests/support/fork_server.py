"""Runs Python source in new processes, forked from one that has imported the usual libraries, but not Stateward.

That saves half a second for each. `tests.support.processes.run_forked` is the client. A request is a line of JSON on
standard input, and its reply is the exit code, on a line of standard output.
"""

import gc
import importlib
import json
import os
import signal
import sys
import types

LIBRARIES = ("anyio._backends._asyncio", "anyio._backends._trio", "httpx", "sqlite3", "transitions")
TIMEOUT = 100


def import_libraries():
    import pydantic

    pydantic.create_model("First", n=int).model_json_schema()  # pydantic imports most of itself at first use
    for name in LIBRARIES:
        importlib.import_module(name)
    sys.modules["rfc3987_syntax"] = None  # see tests/conftest.py
    gc.freeze()


def serve():
    """Returns only in a child, with its request."""
    for line in sys.stdin:
        if not (child := os.fork()):
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


def run(source, folder, environment, stdout, stderr):
    """As `python -c` would. The process then ends in the ordinary way, so `atexit` is heard."""
    for number, (path, mode) in enumerate([(os.devnull, "rb"), (stdout, "wb"), (stderr, "wb")]):
        with open(path, mode) as file:
            os.dup2(file.fileno(), number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    signal.alarm(TIMEOUT)
    sys.argv[:] = ["-c"]
    sys.path[:0] = ["", *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    exec(compile(source, "<string>", "exec"), vars(main))


if __name__ == "__main__":
    import_libraries()
    run(**serve())
