"""What a library leaves behind when it fails: a chain of exceptions, and the frames that they passed through.

A lost reply and a failed connection often have the same exception class. The functions that were running tell
them apart, and their variables show the request's method and any earlier tries.

Several packages, functions or paths in one string are separated by spaces.
"""

import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType
from typing import Any

HTTPX = "httpx httpx2 httpcore httpcore2"
MODEL_SDKS = "openai anthropic"
_CLIENTS = frozenset(
    f"{HTTPX} {MODEL_SDKS} requests urllib3 aiohttp aiohappyeyeballs boto3 botocore s3transfer psycopg psycopg2 "
    "asyncpg sqlalchemy redis grpc".split()
)
_LIBRARIES = _CLIENTS | {"anyio", "trio", "h11", "h2"} | sys.stdlib_module_names
_LONGEST_CHAIN = 100


class Trace:
    """One failure, from the exception that a library raised down to the one that started it."""

    def __init__(self, error: BaseException) -> None:
        self.errors: list[BaseException] = [error]
        self.frames: list[FrameType] = []
        for link in self.errors:
            self.frames += _frames(link)
            for inner in self._inside(link):
                if len(self.errors) < _LONGEST_CHAIN and all(inner is not known for known in self.errors):
                    self.errors.append(inner)

    def _inside(self, error: BaseException) -> Iterator[BaseException]:
        # A context that the program itself caught is another failure, and no part of this one.
        context = error.__context__
        related = context is not None and context.__traceback__ and not _caught_by_the_program(context)
        for inner in (error.__cause__, *error.args[:3], context if related else None):
            if not isinstance(inner, BaseException):
                continue
            # The program's own deadline may span several requests, so where it struck proves nothing.
            if isinstance(inner, Exception) or any(package_of(frame) in _CLIENTS for frame in self.frames):
                yield inner

    def ran(self, packages: str, functions: str) -> bool:
        """Whether it passed through one of these functions."""
        return bool(self._frames_of(packages, functions))

    def variables(self, packages: str, paths: str, functions: str = "") -> list[Any]:
        """The values of local variables or their attributes, such as "self.history", outermost frame first."""
        return _values((frame.f_locals for frame in self._frames_of(packages, functions)), paths)

    def attributes(self, paths: str) -> list[Any]:
        """The values that the exceptions have for attributes such as "response.history"."""
        return _values(self.errors, paths)

    def _frames_of(self, packages: str, functions: str) -> list[FrameType]:
        frames = [frame for frame in self.frames if package_of(frame) in packages.split()]
        return [frame for frame in frames if not functions or frame.f_code.co_name in functions.split()]


def handled_before(error: BaseException) -> Iterator[BaseException]:
    """The exceptions that the same work had caught, and was still handling, when it raised this one."""
    chain, frames = [error], set(_frames(error))
    for link in chain:
        for earlier in (link.__cause__, link.__context__):
            if earlier is None or len(chain) == _LONGEST_CHAIN or any(earlier is known for known in chain):
                continue
            chain.append(earlier)
            # One that was caught in another frame belongs to whoever started the run.
            if earlier.__traceback__ is None or earlier.__traceback__.tb_frame in frames:
                frames.update(_frames(earlier))
                if _caught_by_the_program(earlier):
                    yield earlier


def read(value: Any, path: str) -> Any:
    """An attribute or a key by its dotted path, or None if it is missing or reading it fails."""
    try:
        for name in path.split("."):
            is_mapping = isinstance(value, Mapping) and not isinstance(value, BaseException)
            value = value[name] if is_mapping else getattr(value, name)
    except Exception:
        return None
    return value


def package_of(owner: FrameType | type) -> str:
    module = owner.f_globals.get("__name__") if isinstance(owner, FrameType) else owner.__module__
    return str(module).partition(".")[0]


def _values(owners: Iterable[object], paths: str) -> list[Any]:
    return [value for owner in owners for path in paths.split() if (value := read(owner, path)) is not None]


def _frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def _caught_by_the_program(error: BaseException) -> bool:
    # A traceback starts at the frame that caught the exception.
    return error.__traceback__ is not None and package_of(error.__traceback__.tb_frame) not in _LIBRARIES
