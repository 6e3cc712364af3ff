"""What a test's own server on this machine needs."""

import socket
import ssl

import trustme


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def private_tls():
    """A new certificate authority, and a server's context with its certificate for 127.0.0.1."""
    authority, served = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(served)
    return authority, served
