"""The manual and the source suggest only models that their providers' SDKs list as served."""

import inspect
import re
from pathlib import Path
from typing import get_args

ROOT = Path(__file__).parents[1]
SUGGESTED = re.compile(
    r"\b(?:openai|openai-responses|anthropic):((?:gpt-|claude-|o\d)[\w.-]*\w)|`((?:gpt|claude)-[\w.-]+)`"
)


def served():
    from anthropic.types import Model
    from openai.types.shared import chat_model

    going = inspect.getsource(chat_model).partition("Deprecated values")[2]
    assert going, "the SDK no longer lists its deprecated models there"
    return {name for name in get_args(chat_model.ChatModel) if f'"{name}"' not in going} | {
        *get_args(get_args(Model)[0])
    }


def test_no_model_is_suggested_that_is_shut_down_or_is_to_be():
    patterns = "README.md", "docs/**/*.md", "engine/**/*.py", "machines/**/*.py", "notebooks/*.ipynb"
    named = {
        (path.name, found[1] or found[2])
        for pattern in patterns
        for path in ROOT.glob(pattern)
        for found in SUGGESTED.finditer(path.read_text(encoding="utf-8"))
    }
    current = served()
    assert named
    assert [(file, name) for file, name in sorted(named) if name not in current] == []
