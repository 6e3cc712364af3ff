"""The certificates that Stateward's HTTPS clients trust."""

from __future__ import annotations

import os
import sys
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import ssl


def ssl_context() -> ssl.SSLContext:
    """Get the TLS context that Stateward's own HTTPS clients use, to pass as `verify=` to a client of yours.

    It trusts the system's certificates and certifi's. If `SSL_CERT_FILE` or `SSL_CERT_DIR` is set, it trusts only
    the certificates there. The context is shared, so do not change it.

    Raises:
        OSError: If the file that `SSL_CERT_FILE` names cannot be read.
    """
    return _context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@lru_cache(maxsize=4)
def _context(file: str | None, folder: str | None) -> ssl.SSLContext:
    """The arguments are the variables that httpx reads, so that a change to them is a new context."""
    import ssl

    import httpx

    context = httpx.create_ssl_context()
    if file or folder:
        return context
    if sys.platform not in ("darwin", "win32") and ssl.get_default_verify_paths().cafile:
        # OpenSSL knows where the system's bundle is. truststore would load it again for each connection.
        context.load_default_certs()
        return context
    import truststore

    system = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # certifi's too, since a slim container may have no certificates of its own.
    system.load_verify_locations(cadata=b"".join(context.get_ca_certs(binary_form=True)))
    return system
