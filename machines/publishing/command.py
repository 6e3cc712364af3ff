"""The publisher as the `stateward` command runs it."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

from stateward.engine import App, BadInput, Failed, Input, Outcome, Retry
from stateward.engine.correction import Breaker, notifier
from stateward.machines.publishing.events import Post, Published
from stateward.machines.publishing.machine import publisher
from stateward.machines.publishing.mastodon import Mastodon, Visibility
from stateward.machines.publishing.outlet import Outlet, outlet_url
from stateward.machines.publishing.webhook import Webhook

_TOKENS = "STATEWARD_MASTODON_TOKEN"


def app(
    *,
    mastodon: str = "",
    visibility: Visibility = "public",
    webhook: str = "",
    feed: str = "",
    lag: float = 60.0,
    attempts: int = 4,
    patience: float = 86_400.0,
    notify: str | None = None,
) -> App:
    """Publish a post once, and check the feed. Each INPUT is the post's text, or a file that holds it."""
    webhook = webhook or os.environ.get("STATEWARD_PUBLISHER_WEBHOOK", "")
    outlets = _servers(mastodon, visibility) | _webhooks(webhook, feed)
    send_notice, retry = notifier(notify), Retry(attempts=attempts, wait=2)

    def read(argument: str) -> Iterator[Input | BadInput]:
        if not outlets:
            yield BadInput(
                "there is nowhere to post. Add --set mastodon=URL, or --set webhook=URL --set feed=URL."
            )
        elif _split_commas(mastodon) and not os.environ.get(_TOKENS):
            yield BadInput(f"Mastodon needs an access token. Put it in {_TOKENS}.")
        else:
            yield _post(argument)

    names = list(outlets) or ["mastodon", "webhook"]
    machine = publisher(names, retry=retry, lag=lag, patience=patience, notify=send_notice)
    return App(machine, deps=outlets, hooks=[Breaker(notify=send_notice)], read=read, describe=_describe)


def _split_commas(setting: str) -> list[str]:
    return [part.strip() for part in setting.split(",") if part.strip()]


def _servers(setting: str, visibility: Visibility) -> dict[str, Outlet]:
    urls, tokens = _split_commas(setting), _split_commas(os.environ.get(_TOKENS, ""))
    if urls and tokens and len(tokens) != len(urls):
        raise ValueError(f"{_TOKENS} needs a token for each of the {len(urls)} servers, with commas between.")
    hosts = [outlet_url(url).netloc.decode() for url in urls]
    if twice := [host for host in hosts if hosts.count(host) > 1]:
        raise ValueError(f"the server {twice[0]} is listed twice. List each server once, with one account.")
    return {
        host: Mastodon(url, token=token, visibility=visibility)
        for host, url, token in zip(hosts, urls, tokens or repeat(None), strict=False)
    }


def _webhooks(setting: str, feed: str) -> dict[str, Outlet]:
    urls, feeds = _split_commas(setting), _split_commas(feed)
    token = os.environ.get("STATEWARD_PUBLISHER_WEBHOOK_TOKEN")
    if urls and len(feeds) not in (1, len(urls)):
        raise ValueError(
            "a webhook's posts are checked in a feed. Add --set feed=URL: one for all, or one for each."
        )
    return {
        f"webhook {n + 1}" if n else "webhook": Webhook(url, feed=feeds[n % len(feeds)], token=token)
        for n, url in enumerate(urls)
    }


def _post(argument: str) -> Input | BadInput:
    """The run is named after the text, so that giving it again posts nothing."""
    text = argument
    # A mistyped file name must not be published.
    if os.path.exists(argument) or re.fullmatch(r"(?!\w+://)\S+\.(txt|md)|\.{0,2}/\S+", argument):
        try:
            raw = Path(argument).read_bytes()
            text = raw.decode(json.detect_encoding(raw))
        except OSError as error:
            return BadInput(f"{argument}: {error.strerror}. Give a text file, or the post itself.")
        except UnicodeError:
            return BadInput(f"{argument}: it is not UTF-8 text. Save it as that.")
    if not (text := text.replace("\r\n", "\n").strip()):
        return BadInput(f"{argument!r} holds no text to post.")
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=6).hexdigest()
    return Input(Post(text=text), id=f"post-{digest}", label=argument[:60])


def _describe(outcome: Outcome) -> Iterator[str]:
    event = outcome.event
    if isinstance(event, Published):
        yield f"Seen in the feed of {event.outlet}{f': {event.url}' if event.url else '.'}"
    elif isinstance(event, Failed):
        yield f"{event.state} failed: {event.message}"
