import pytest

from tests.support.cli import stateward

pytestmark = pytest.mark.usefixtures("folder")


def publish(argument, *settings):
    return stateward("run", "publisher", argument, *(f"--set={one}" for one in ("lag=0.1", *settings)))


def bodies(platform):
    return [request.body for request in platform.requests if request.method == "POST"]


def stored(folder):
    return b"".join(file.read_bytes() for file in folder.glob("stateward.db*") if file.is_file())


def test_a_text_is_posted_once_however_often_it_is_given(social, folder, monkeypatch):
    monkeypatch.setenv("STATEWARD_MASTODON_TOKEN", social.token)
    (folder / "post.txt").write_bytes("\ufeffHello, wörld\r\n".encode())
    for argument in ("post.txt", "Hello, wörld"):
        result = publish(argument, f"mastodon={social.url}", "visibility=unlisted")
        assert result.code == 0 and social.posts[0]["url"] in result.out, result.err
    assert bodies(social) == [{"status": "Hello, wörld", "visibility": "unlisted"}]
    assert social.token.encode() not in stored(folder)


def test_a_webhooks_address_and_token_come_from_the_environment_and_are_not_stored(blog, folder, monkeypatch):
    monkeypatch.setenv("STATEWARD_PUBLISHER_WEBHOOK", f"{blog.url}/hook?key=hidden-key")
    monkeypatch.setenv("STATEWARD_PUBLISHER_WEBHOOK_TOKEN", "hidden-token")
    assert publish("Hello", f"feed={blog.url}/feed").code == 0
    [post] = (request for request in blog.requests if request.method == "POST")
    assert (post.params, post.headers["authorization"]) == ({"key": "hidden-key"}, "Bearer hidden-token")
    assert b"Hello" in stored(folder) and b"hidden-" not in stored(folder)


@pytest.mark.parametrize(
    ("argument", "tokens", "servers", "cause"),
    [
        ("Hello", "", 1, "STATEWARD_MASTODON_TOKEN"),
        ("Hello", "", 0, "nowhere to post"),
        ("psot.txt", "first", 1, "psot.txt: No such file"),
        ("Hello", "first,second", 2, "listed twice"),
    ],
)
def test_a_mistake_is_explained_and_posts_nothing(social, monkeypatch, argument, tokens, servers, cause):
    monkeypatch.setenv("STATEWARD_MASTODON_TOKEN", tokens)
    result = publish(argument, f"mastodon={','.join([social.url] * servers)}")
    assert result.code == 2 and cause in result.err
    assert social.requests == []
