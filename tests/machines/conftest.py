import socket

import pytest

from tests.support.cli import folder  # noqa: F401


@pytest.fixture
def told():
    """For a notifier to append to."""
    return []


@pytest.fixture
def closed_port():
    """One that refuses connections. It stays bound, so that no other test's server can take it meanwhile."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
