import pytest

from stateward.machines.publishing import app


def test_two_accounts_on_one_server_are_refused_rather_than_merged(monkeypatch):
    monkeypatch.setenv("STATEWARD_MASTODON_TOKEN", "first,second")
    with pytest.raises(ValueError, match="listed twice"):
        app(mastodon="https://social.example.com,https://social.example.com")
