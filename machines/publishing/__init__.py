"""An agent that publishes a post once, and sees it in the feed before it says so."""

from stateward.machines.publishing.command import app
from stateward.machines.publishing.events import GiveUp, Post, PostedByHand, Published, Receipt, TryAgain
from stateward.machines.publishing.machine import publisher
from stateward.machines.publishing.mastodon import Mastodon
from stateward.machines.publishing.outlet import Outlet
from stateward.machines.publishing.webhook import Webhook

__all__ = [
    "GiveUp",
    "Mastodon",
    "Outlet",
    "Post",
    "PostedByHand",
    "Published",
    "Receipt",
    "TryAgain",
    "Webhook",
    "app",
    "publisher",
]
