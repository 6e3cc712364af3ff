import json
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from stateward.engine import Failure
from stateward.machines.publishing import Mastodon, Webhook
from stateward.machines.publishing.practice import PracticePlatform

pytestmark = pytest.mark.anyio
TEXT = "Fish & <chips>\n\ntonight"
HTML = "&lt;p&gt;Fish &amp;amp; &amp;lt;chips&amp;gt;&lt;/p&gt;&lt;p&gt;tonight&lt;/p&gt;"


def answering(answer):
    return httpx.AsyncClient(transport=httpx.MockTransport(answer))


def webhook(answer, feed="https://example.com/feed"):
    return Webhook("https://example.com/hooks/s3cret", feed=feed, token="t0ken", client=answering(answer))


@pytest.mark.parametrize(
    "feed",
    [
        json.dumps([{"id": 1, "text": TEXT, "url": "u"}]),
        "\ufeff" + json.dumps({"items": [{"id": "1", "content_text": TEXT, "url": "u"}]}),
        '\n<?xml version="1.0"?><rss><channel>'
        f"<item><link>u</link><description>{HTML}</description></item></channel></rss>",
        f'<feed xmlns="http://www.w3.org/2005/Atom"><entry><link href="u"/><content>{HTML}</content></entry></feed>',
    ],
    ids=["json", "json-feed", "rss", "atom"],
)
async def test_a_post_is_found_in_each_kind_of_feed_unless_it_was_there_before(feed):
    outlet = webhook(lambda request: httpx.Response(200, text=feed))
    assert (await outlet.find(TEXT, (), None)).url == "u"
    assert await outlet.find("Fish", (), None) is None
    assert await outlet.find(TEXT, await outlet.mark(TEXT), None) is None


async def test_equal_entries_with_no_ids_are_told_apart_by_number():
    entries = [{"text": "Morning"}]
    outlet = webhook(lambda request: httpx.Response(200, json=entries))
    mark = await outlet.mark("Morning")
    entries.insert(0, {"text": "Morning"})
    assert await outlet.find("Morning", mark, None)


@pytest.mark.parametrize("page", ["<html><body>Log in</body></html>", "{}", "[1]", "null", ""])
async def test_what_is_not_a_feed_is_an_error_and_not_an_empty_feed(page):
    with pytest.raises(Failure, match="not JSON, RSS or Atom"):
        await webhook(lambda request: httpx.Response(200, text=page)).mark(TEXT)


async def test_the_token_stays_with_the_webhook_and_its_path_out_of_errors():
    seen = {}

    def answer(request):
        seen[request.url.host] = request.headers.get("authorization")
        return httpx.Response(200, json=[]) if request.method == "GET" else httpx.Response(400, text="no")

    outlet = webhook(answer, feed="https://feeds.example.com/")
    await outlet.mark(TEXT)
    with pytest.raises(httpx.HTTPStatusError, match=r"^example.com answered POST with HTTP 400: no$"):
        await outlet.post(TEXT, "key")
    assert seen == {"feeds.example.com": None, "example.com": "Bearer t0ken"}


async def test_mastodon_knows_its_own_rendering_of_links_tags_and_mentions():
    content = (
        '<p>Hi <span class="h-card"><a href="https://example.com/@ana" class="u-url mention">@<span>Ana</span></a>'
        '</span>, see <a href="https://example.com/a?b=1&amp;c"><span class="invisible">https://</span>'
        '<span class="">example.com/a?b=1&amp;c</span></a><br /><a class="mention hashtag">#<span>news</span></a></p>'
    )

    def answer(request):
        return httpx.Response(
            200, json=[{"id": "9", "content": content}] if request.url.query else {"id": "7"}
        )

    outlet = Mastodon("https://example.com", token="t", client=answering(answer))
    assert await outlet.find("Hi @ana@example.com, see https://example.com/a?b=1&c\n#news", (), None)
    assert await outlet.find("Hi", (), None) is None


async def test_mastodon_pages_back_to_the_mark_and_no_further():
    with PracticePlatform() as platform:
        async with platform.client() as client:
            outlet = Mastodon(platform.url, token=platform.token, client=client)
            platform.add("old")
            mark = await outlet.mark("ours")
            ours, *_ = map(platform.add, ["ours", *"x" * 85])
            assert (await outlet.find("ours", mark, None)).url == ours["url"]
            assert await outlet.find("old", mark, None) is None


async def test_mastodons_rate_limit_becomes_a_retry_after():
    reset = (
        (datetime.now(UTC) + timedelta(seconds=120)).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    )
    client = answering(lambda request: httpx.Response(429, headers={"X-RateLimit-Reset": reset}))
    with pytest.raises(httpx.HTTPStatusError) as raised:
        await Mastodon("https://example.com", token="t", client=client).post(TEXT, "key")
    assert 100 < int(raised.value.response.headers["retry-after"]) <= 120
