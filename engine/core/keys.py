"""Idempotency keys. Services remember them, so how they are derived is stored format and must not change."""

import hashlib


def derive_key(*parts: object) -> str:
    """A key shaped as a UUID, which every service that takes an idempotency key accepts."""
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(errors="replace"), digest_size=16).hexdigest()
    # The same text as `uuid.UUID(version=4)` gives, at a third of the cost.
    variant = "89ab"[int(digest[16], 16) & 3]
    return f"{digest[:8]}-{digest[8:12]}-4{digest[13:16]}-{variant}{digest[17:20]}-{digest[20:]}"


def key_seed(root: str, run: str, seq: int) -> str:
    """What the keys of an activity and its calls derive from. `seq` is of the record that began its first attempt.

    The state's name is left out, so that renaming a state changes no key in flight.
    """
    return f"{root}\0{run}\0{seq}"


def nth_key(base_key: str, count: int) -> str:
    """The key of one of several identical calls, which share `base_key`. The first has `count` 1."""
    return base_key if count == 1 else derive_key(base_key, count)
