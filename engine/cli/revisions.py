"""A repository's files as they were at a git revision, in a temporary folder. The work tree is not touched."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stateward.engine.cli.errors import UsageError


@dataclass(frozen=True)
class Checkout:
    """A repository, and the folder that one of its revisions was written to."""

    repository: Path
    folder: Path

    def of(self, path: Path) -> Path | None:
        """Where a path of the repository is in the checkout. None for a path outside the repository."""
        path = path.resolve()
        inside = path.is_relative_to(self.repository)
        return self.folder / path.relative_to(self.repository) if inside else None


@contextlib.contextmanager
def checked_out(revision: str, near: Path) -> Iterator[Checkout]:
    """`near` is a file or folder of the repository. It need not exist any more."""
    within = next(folder for folder in (near.resolve(), *near.resolve().parents) if folder.is_dir())
    top = _git(within, "rev-parse", "--show-toplevel", problem=f"{within} is not in a git repository")
    repository = Path(top).resolve()
    advice = "Name a branch, a tag or a commit that it has fetched"
    verify = ("rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    commit = _git(repository, *verify, problem=f"{repository} has no revision {revision!r}. {advice}")
    with tempfile.TemporaryDirectory() as temporary:
        folder, index = Path(temporary).resolve() / "files", Path(temporary, "index")
        folder.mkdir()
        for step in (("read-tree", commit), ("checkout-index", "--all", f"--prefix={folder.as_posix()}/")):
            _git(repository, *step, problem=f"git cannot read {revision!r}", index=index)
        yield Checkout(repository, folder)


def _git(folder: Path, *arguments: str, problem: str, index: Path | None = None) -> str:
    environment = None if index is None else {**os.environ, "GIT_INDEX_FILE": str(index)}
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, env=environment, capture_output=True)
    except FileNotFoundError:
        raise UsageError("TARGET@REVISION needs git. Install it, or compare with a saved graph.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise UsageError(f"{problem}. ({said})" if said else f"{problem}.")
    return os.fsdecode(done.stdout).rstrip("\r\n")
