"""A PostgreSQL server of the tests' own, on loopback."""

import glob
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

from stateward.engine.correction import sample_buffer
from tests.support.loopback import free_port

PASSWORD = "sesame-5e5a"
MEMORY = "/dev/shm"


def programs():
    """The folder of PostgreSQL's server programs, if there is one."""
    packaged = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), key=lambda p: float(Path(p).parts[4]))
    initdb = shutil.which("initdb") or next(reversed(packaged), None)
    return initdb and Path(initdb).resolve().parent


class Server:
    """`durable=False` skips fsync, which only a crash of the whole host would show."""

    def __init__(self, durable=False):
        self.port, self._durable, self._schemas = free_port(), durable, itertools.count(1)
        # PostgreSQL refuses to run as root, and another user cannot enter pytest's folders.
        self._user = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}

    def __enter__(self):
        # Each store is dozens of files, which a disk takes seconds to make and remove.
        in_memory = not self._durable and os.path.isdir(MEMORY) and shutil.disk_usage(MEMORY).free > 2**30
        folder = Path(tempfile.mkdtemp(prefix="stateward-postgres-", dir=MEMORY if in_memory else None))
        self._folder = folder
        (folder / "password").write_text(PASSWORD)
        if self._user:
            for path in (folder, folder / "password"):
                os.chown(path, 65534, 65534)
        # The administrator logs in with MD5, in half the time of SCRAM. Roles that tests make use SCRAM.
        options = "-D data -U admin --pwfile password -A md5 -E UTF8 --no-locale --no-sync"
        initdb = [programs() / "initdb", *options.split()]
        subprocess.run(initdb, cwd=folder, check=True, stdout=subprocess.DEVNULL, **self._user)
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self._folder)

    def start(self):
        import psycopg

        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=300"]
        settings += [f"port={self.port}", f"fsync={self._durable}", "password_encryption=scram-sha-256"]
        command = [programs() / "postgres", "-D", "data", *(f"--{setting}" for setting in settings)]
        with open(self._folder / "log", "a") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stderr=log, **self._user)
        while True:
            try:
                return self.sql("SELECT 1")
            except psycopg.OperationalError:
                assert self._process.poll() is None, self.log()
                time.sleep(0.02)

    def stop(self, how=signal.SIGINT):
        """SIGINT is a clean shutdown. SIGQUIT is a crash, with recovery at the next start."""
        self._process.send_signal(how)
        self._process.wait()

    def log(self):
        return (self._folder / "log").read_text(errors="replace")

    def url(self, user="admin", password=PASSWORD, database="postgres", port=None):
        return f"postgresql://{user}:{password}@127.0.0.1:{port or self.port}/{database}"

    def new_store(self):
        """The URL of a store that does not exist yet. It ends with the schema's name."""
        return f"{self.url()}?schema=s{next(self._schemas)}"

    def sql(self, statement, store=None):
        """Run a statement as the administrator, in the schema of a URL from `new_store`."""
        import psycopg

        options = f"-c search_path={store.rpartition('=')[2]}" if store else ""
        with psycopg.connect(self.url(), autocommit=True, options=options) as db:
            cursor = db.execute(statement)
            return cursor.fetchall() if cursor.description else None


@pytest.fixture(scope="session")
def postgres():
    if not programs():
        pytest.skip("PostgreSQL's initdb is neither on PATH nor in /usr/lib/postgresql")
    if not find_spec("psycopg"):
        pytest.skip("psycopg is not installed")
    with Server() as server:
        yield server
        sample_buffer._flush_all()  # or agents that tests left open would wait for the server at exit


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_store()
