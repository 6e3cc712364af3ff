import gc
import os
import shutil
import sys

import pytest

pytest_plugins = ["tests.support.stores", "tests.support.slow"]

MEMORY = "/dev/shm"


def pytest_configure():
    # By default Python looks for cycles after every 700 new objects, which took a tenth of the tests' time.
    gc.set_threshold(100_000)
    # JupyterLab brings this checker of IRIs, and if it is there, importing jsonschema takes two seconds more.
    sys.modules["rfc3987_syntax"] = None
    # SQLite syncs each commit, which only a crash of the whole host would show. In memory that costs nothing.
    if has_room_for_programs(MEMORY):
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", MEMORY)


def has_room_for_programs(folder):
    """A container's folder in memory is often small, and may not run what is installed in it."""
    return (
        os.access(folder, os.W_OK)
        and shutil.disk_usage(folder).free > 4 * 2**30
        and not os.statvfs(folder).f_flag & os.ST_NOEXEC
    )


def pytest_collection_finish():
    """Every library and test is in memory by now, and each full collection would go through them all again."""
    gc.freeze()


@pytest.fixture(params=["trio", "asyncio"])
def anyio_backend(request):
    """Every async test runs on both loops."""
    return request.param
