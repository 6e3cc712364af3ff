import pytest

from stateward.machines.mail.articles import Articles, Hit
from tests.machines.mail.messages import SAMPLES


def titles(articles, query):
    return [hit.title for hit in articles.search(query)]


@pytest.mark.parametrize(
    ("query", "title", "file"),
    [
        ("Have you written anything about a bee?", "A Year with Rooftop Bees", "rooftop-bees.md"),
        ("BAKERIES", "What Sourdough Teaches About Deadlines", "sourdough.html"),
        ("sleeper trains", "The Return of the Night Train", "night-trains.txt"),
    ],
)
def test_an_article_is_found_with_its_title_and_link(query, title, file):
    url = f"https://example.com/robin/{file.split('.')[0]}"
    assert Articles(SAMPLES / "articles").search(query) == (Hit(title=title, url=url, file=file),)


@pytest.mark.parametrize(
    "query", ['"honey', "honey NOT hive", "url:honey*", "NEAR(honey", "^honey -", "honey\0_"]
)
def test_search_syntax_in_a_query_is_only_text(query):
    assert "A Year with Rooftop Bees" in titles(Articles(SAMPLES / "articles"), query)


@pytest.mark.parametrize("query", ["", "?!", "the and of", "submarines"])
def test_a_query_about_nothing_written_finds_nothing(query):
    assert titles(Articles(SAMPLES / "articles"), query) == []


def test_the_index_follows_the_folder(tmp_path):
    articles, file = Articles(tmp_path), tmp_path / "one.MD"
    file.write_bytes("# Café life\n".encode("latin-1"))
    assert titles(articles, "cafe") == ["Café life"]
    file.write_text("# Otters at home\n", "utf-16")
    assert (titles(articles, "cafe"), titles(articles, "otter")) == ([], ["Otters at home"])
    file.unlink()
    assert titles(articles, "otter") == []
