"""The certificates that Stateward's HTTPS clients trust."""

from __future__ import annotations

import os
import sys
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import ssl


def ssl_context() -> ssl.SSLContext:
    """Pass this as `verify=` to an HTTP client of your own, so that it trusts what Stateward's clients do.

    That is the system's certificates and certifi's, or only those in `SSL_CERT_FILE` or `SSL_CERT_DIR` if one is
    set. The context is shared, so do not change it. Raises `OSError` if that file cannot be read.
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
