"""A fake platform on loopback: the part of Mastodon's API that the publisher uses, and a webhook."""

import html
import itertools
from typing import Any

from stateward.machines.practice import Received, Service

__all__ = ["PracticePlatform"]

STATUSES, HOOK = "POST /api/v1/statuses", "POST /hook"


class PracticePlatform(Service):
    """A fake platform. Try `publisher` on it before it posts in public.

    It has the part of Mastodon's API that `Mastodon` uses. For a `Webhook`, it takes posts at `/hook` and shows
    them at `/feed`. The routes to give `fail` and `drop` include "POST /api/v1/statuses", "POST /hook" and "GET
    /feed".

    Attributes:
        token: The access token that its Mastodon API takes.
        posts: Every post that it has stored, oldest first.
        silent: While this is True, it accepts new posts and never shows them.
    """

    token = "practice-token"

    def __init__(self) -> None:
        self.posts: list[dict[str, Any]] = []
        self.silent = False
        self._ids = itertools.count(101)
        self._by_key: dict[str, dict[str, Any]] = {}
        super().__init__(
            {
                "GET /api/v1/accounts/verify_credentials": self._account,
                "GET /api/v1/accounts/7/statuses": self._timeline,
                STATUSES: self._status,
                "DELETE /api/v1/statuses/{id}": self._delete,
                HOOK: lambda request: {"id": self.add(request.body["text"])["id"]},
                "GET /feed": lambda request: {"items": self.shown()},
            }
        )

    def add(self, text: str) -> dict[str, Any]:
        """Store a post as if someone else had made it, and return it.

        Args:
            text: The post's text.
        """
        id = str(next(self._ids))
        paragraphs = (html.escape(part).replace("\n", "<br />") for part in text.split("\n\n"))
        url, content = f"{self.url}/@practice/{id}", "".join(f"<p>{part}</p>" for part in paragraphs)
        self.posts.append({"id": id, "url": url, "content": content, "hidden": self.silent})
        return self.posts[-1]

    def shown(self) -> list[dict[str, Any]]:
        """The posts that a reader sees, newest first."""
        return [post for post in reversed(self.posts) if not post["hidden"]]

    def _account(self, request: Received) -> Any:
        if request.headers.get("authorization") != f"Bearer {self.token}":
            return 401, {"error": "The access token is invalid"}
        return {"id": "7"}

    def _timeline(self, request: Received) -> Any:
        above, below = int(request.params.get("since_id", 0)), int(request.params.get("max_id", 10**18))
        found = [post for post in self.shown() if above < int(post["id"]) < below]
        return found[: min(int(request.params.get("limit", 20)), 40)]

    def _status(self, request: Received) -> Any:
        if isinstance(refusal := self._account(request), tuple):
            return refusal
        if len(request.body["status"]) > 500:
            return 422, {"error": "Validation failed: Text character limit of 500 exceeded"}
        key = request.headers["idempotency-key"]
        if key not in self._by_key:
            self._by_key[key] = self.add(request.body["status"])
        return self._by_key[key]

    def _delete(self, request: Received) -> Any:
        for post in self.posts:
            if post["id"] == request.params["id"]:
                self.posts.remove(post)
                return post
        return 404, {"error": "Record not found"}
