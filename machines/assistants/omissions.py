"""What can be left out of a conversation that a provider rejects. A note takes the place of each thing."""

from collections.abc import Collection, Sequence

from stateward.engine import Message
from stateward.machines.assistants.events import Omission

_FILES = (
    "[An image or a document is left out here, because the model's provider rejected a prompt that held it.]"
)
_QUERY = "[A message that could not be read.]"
_RESULT = "[The call succeeded. Its result is left out, because the model's provider rejected a prompt that held it.]"


def omitted(window: Sequence[Message], accepted: int, omissions: Collection[Omission]) -> list[Message]:
    """The window without these. A model has taken its first `accepted` messages. The current query always stays."""
    query = next((index for index in reversed(range(len(window))) if window[index].role == "user"), 0)
    result = []
    for index, message in enumerate(window):
        is_unanswered = accepted <= index < query
        if index != query and (message.images or message.documents):
            age = "unanswered_files" if is_unanswered else "old_files" if index < accepted else "new_files"
            if age in omissions:
                content = f"{message.content}\n{_FILES}".lstrip()
                message = message.model_copy(update={"content": content, "images": (), "documents": ()})
        if is_unanswered and "unanswered_text" in omissions and not message.is_error:
            note = {"user": _QUERY, "tool": _RESULT}.get(message.role, message.content)
            message = message.model_copy(update={"content": note})
        if index < query and message.provider_data and "old_reasoning" in omissions:
            message = message.model_copy(update={"provider_data": None})
        result.append(message)
    if "system_order" in omissions:  # many chat templates take system messages only at the start
        result.sort(key=lambda message: message.role != "system")
    return result
