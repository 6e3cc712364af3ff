"""One request by each real HTTP client. Each is imported when first used, since some take seconds."""

import functools
import importlib
import ssl
from dataclasses import dataclass
from urllib.parse import urlsplit

NO_AUTHORITIES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""Trusts nobody, and is far quicker to make than a client's default."""


@dataclass
class Request:
    url: str
    method: str = "POST"
    connect: float = 20
    read: float = 20
    retries: int = 0

    @property
    def body(self):
        return None if self.method == "GET" else b"{}"


def with_requests(r):
    import requests
    import urllib3

    with requests.Session() as session:
        if r.retries:
            retry = urllib3.Retry(r.retries, allowed_methods=None, status_forcelist=[502])
            session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
        session.request(r.method, r.url, data=r.body, timeout=(r.connect, r.read)).raise_for_status()


def with_urllib3(r):
    import urllib3

    retries = urllib3.Retry(
        None, r.retries, r.retries, 3, r.retries, r.retries, None, status_forcelist=range(400, 600)
    )
    with urllib3.PoolManager(ssl_context=NO_AUTHORITIES) as pool:
        pool.request(
            r.method, r.url, r.body, retries=retries, timeout=urllib3.Timeout(None, r.connect, r.read)
        )


def with_urllib(r):
    from urllib import request

    opener = request.build_opener(request.HTTPSHandler(context=NO_AUTHORITIES))
    with opener.open(
        request.Request(r.url, r.body, method=r.method), timeout=min(r.connect, r.read)
    ) as reply:
        reply.read()


def with_http_client(r):
    from http.client import HTTPConnection, HTTPSConnection

    url, secure = urlsplit(r.url), functools.partial(HTTPSConnection, context=NO_AUTHORITIES)
    connection = (secure if url.scheme == "https" else HTTPConnection)(
        url.netloc, timeout=min(r.connect, r.read)
    )
    try:
        connection.request(r.method, "/", r.body)
        connection.getresponse().read()
    finally:
        connection.close()


async def with_aiohttp(r, total=None):
    import aiohttp

    timeout = aiohttp.ClientTimeout(total, sock_connect=r.connect, sock_read=r.read)
    connector = aiohttp.TCPConnector(resolver=aiohttp.ThreadedResolver(), ssl=NO_AUTHORITIES)
    async with (
        aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
        session.request(r.method, r.url, data=r.body, raise_for_status=True) as reply,
    ):
        await reply.read()


def _httpx_options(library, r):
    return {
        "timeout": library.Timeout(r.read, connect=r.connect),
        "verify": NO_AUTHORITIES,
        "follow_redirects": True,
    }


async def with_httpx(r):
    import httpx

    async with httpx.AsyncClient(**_httpx_options(httpx, r)) as client:
        (await client.request(r.method, r.url, content=r.body)).raise_for_status()


def with_httpx2(r):
    import httpx2

    with httpx2.Client(**_httpx_options(httpx2, r)) as client:
        client.request(r.method, r.url, content=r.body).raise_for_status()


def sdk(name, r):
    import httpx2

    make = getattr(importlib.import_module(name.lower()), name)
    client = httpx2.Client(**_httpx_options(httpx2, r))
    return make(
        base_url=r.url, api_key="dummy", max_retries=r.retries, http_client=client, timeout=client.timeout
    )


def with_openai(r):
    with sdk("OpenAI", r) as client:
        client.chat.completions.create(model="m", messages=[])


def with_anthropic(r):
    with sdk("Anthropic", r) as client:
        client.messages.create(model="m", max_tokens=1, messages=[])


@functools.cache
def _aws_session():
    import boto3

    return boto3.Session("dummy", "dummy", region_name="eu-west-1")


def aws(service, r):
    from botocore.config import Config

    retries = {"total_max_attempts": r.retries + 1, "mode": "legacy"}
    config = Config(connect_timeout=r.connect, read_timeout=r.read, retries=retries, proxies={})
    return _aws_session().client(service, endpoint_url=r.url, config=config)


def with_boto3(r):
    aws("dynamodb", r).put_item(TableName="orders", Item={})
