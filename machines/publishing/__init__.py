"""The events and `deps` of `stateward.machines.publisher`, which publishes a post once."""

from stateward.machines.publishing.events import GiveUp, Post, PostedByHand, Published, Receipt, TryAgain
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
]
