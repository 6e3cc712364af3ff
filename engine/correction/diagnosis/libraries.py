"""What each library's exceptions mean. Classes and functions are named, never imported.

Several packages or names in one string are separated by spaces, and the package `*` stands for any.
"""

from collections.abc import Callable

from stateward.engine.correction.diagnosis import codes
from stateward.engine.correction.diagnosis.kinds import (
    BAD_DATA,
    CUT_OFF,
    NO_CONNECTION,
    PERMANENT,
    TIMED_OUT,
    TRANSIENT,
    Diagnosis,
)
from stateward.engine.correction.diagnosis.trace import HTTPX, MODEL_SDKS

Rule = Diagnosis | Callable[[BaseException], Diagnosis | None]


def _by_class(*rows: tuple[str, str, Rule]) -> dict[tuple[str, str], Rule]:
    return {
        (p, name): rule for packages, names, rule in rows for p in packages.split() for name in names.split()
    }


RULES = _by_class(
    ("builtins", "ConnectionRefusedError", NO_CONNECTION),
    ("builtins", "ConnectionResetError ConnectionAbortedError BrokenPipeError", CUT_OFF),
    ("builtins", "PermissionError", Diagnosis("denied")),
    ("builtins", "OSError", codes.os_code),
    ("socket", "gaierror herror", NO_CONNECTION),
    ("asyncio", "IncompleteReadError", CUT_OFF),
    ("trio", "TooSlowError", TIMED_OUT),
    ("http", "IncompleteRead BadStatusLine LineTooLong UnknownProtocol", CUT_OFF),
    ("*", "JSONDecodeError UnicodeDecodeError", codes.unreadable_reply),
    ("xmlrpc", "ProtocolError", codes.xmlrpc_status),
    ("urllib", "HTTPError", codes.any_http_status),
    ("urllib", "ContentTooShortError", CUT_OFF),
    (HTTPX, "HTTPStatusError", codes.any_http_status),
    (HTTPX, "ConnectError ConnectTimeout PoolTimeout ProxyError", NO_CONNECTION),
    (HTTPX, "TimeoutException", TIMED_OUT),
    (HTTPX, "NetworkError RemoteProtocolError", CUT_OFF),
    (HTTPX, "DecodingError", BAD_DATA),
    (f"{HTTPX} requests aiohttp", "TooManyRedirects", PERMANENT),
    ("requests", "ConnectTimeout", NO_CONNECTION),
    ("requests", "ReadTimeout", TIMED_OUT),
    ("requests", "ChunkedEncodingError", CUT_OFF),
    ("requests", "ContentDecodingError", BAD_DATA),
    ("urllib3", "ConnectTimeoutError EmptyPoolError", NO_CONNECTION),
    ("urllib3", "ReadTimeoutError", TIMED_OUT),
    ("urllib3", "DecodeError", BAD_DATA),
    ("urllib3", "ResponseError", codes.urllib3_status),
    ("aiohttp", "ClientConnectorError ConnectionTimeoutError", NO_CONNECTION),
    ("aiohttp", "ServerTimeoutError", TIMED_OUT),
    ("aiohttp", "ServerDisconnectedError ClientPayloadError", CUT_OFF),
    ("aiohttp", "ContentTypeError", codes.unreadable_reply),
    ("aiohttp", "ClientResponseError", codes.aiohttp_status),
    (MODEL_SDKS, "APIStatusError", codes.http_status),
    (MODEL_SDKS, "APIResponseValidationError", BAD_DATA),
    ("openai", "LengthFinishReasonError ContentFilterFinishReasonError", PERMANENT),
    ("botocore", "ClientError", codes.aws_code),
    ("botocore", "EndpointConnectionError ConnectTimeoutError", NO_CONNECTION),
    ("botocore", "ReadTimeoutError", TIMED_OUT),
    ("botocore", "IncompleteReadError", CUT_OFF),
    ("botocore", "ResponseParserError", BAD_DATA),
    ("botocore", "NoCredentialsError PartialCredentialsError", PERMANENT),
    ("psycopg psycopg2", "OperationalError", codes.postgres_code),
    ("psycopg", "ConnectionTimeout", NO_CONNECTION),
    ("psycopg_pool", "PoolTimeout TooManyRequests", NO_CONNECTION),
    ("sqlite3", "Error", codes.sqlite_code),
    ("sqlalchemy", "TimeoutError", NO_CONNECTION),  # its pool had no free connection
    ("sqlalchemy", "NoResultFound", PERMANENT),
    ("redis", "AuthenticationError AuthorizationError", PERMANENT),
    ("redis", "BusyLoadingError MaxConnectionsError MaxClientsReachedError", TRANSIENT),
    ("redis", "TryAgainError ClusterDownError ReadOnlyError", TRANSIENT),
    ("redis", "ResponseError", codes.redis_reply),
    ("redis", "TimeoutError", TIMED_OUT),
    ("redis", "InvalidResponse", BAD_DATA),
    ("grpc", "RpcError", codes.grpc_status),
    ("smtplib", "SMTPResponseException SMTPRecipientsRefused", codes.smtp_code),
    ("smtplib", "SMTPNotSupportedError", PERMANENT),
)
"""Classes that say what happened. A subclass's rule comes before its base's."""

WRAPPERS = _by_class(
    ("builtins", "TimeoutError", TIMED_OUT),
    ("builtins", "ConnectionError", NO_CONNECTION),
    ("ssl", "SSLError", CUT_OFF),
    ("anyio trio", "BrokenResourceError", CUT_OFF),
    ("urllib", "URLError", PERMANENT),  # with no error inside, it is about the URL
    ("requests", "ConnectionError RetryError", CUT_OFF),
    ("urllib3", "MaxRetryError ProtocolError ProxyError SSLError", CUT_OFF),
    ("aiohttp", "ClientConnectionError", CUT_OFF),
    (MODEL_SDKS, "APITimeoutError", TIMED_OUT),
    (MODEL_SDKS, "APIError", CUT_OFF),  # also an error in the middle of a stream
    ("botocore", "ConnectionError HTTPClientError", CUT_OFF),
    ("boto3", "S3UploadFailedError RetriesExceededError", CUT_OFF),
    ("redis", "ConnectionError", CUT_OFF),
    ("redis", "WatchError", TRANSIENT),
    ("smtplib", "SMTPServerDisconnected", CUT_OFF),
    ("langchain_core", "ToolException", PERMANENT),
    ("*", "OperationalError", CUT_OFF),  # the names that all database drivers use
    ("*", "IntegrityError DataError", PERMANENT),
)
"""Classes that stand for several things. The error inside decides, and this is the meaning if there is none."""

BEFORE_SENDING = {
    "socket": "create_connection getaddrinfo",
    "ssl": "do_handshake",
    "asyncio": "create_connection sock_connect start_tls",
    "anyio": "connect_tcp",
    "trio": "open_tcp_stream",
    "http urllib3 aiohttp psycopg psycopg2 asyncpg": "connect",
    "redis": "get_connection",
    "smtplib": "connect ehlo helo starttls login mail rcpt",
}
"""Functions that run before the request is sent, so that an error inside one means that nothing was done."""
