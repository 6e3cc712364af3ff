"""Corrections to a prompt that every provider needs.

They are made after the call's key is derived, so that a run in flight finds its recorded replies.
"""

import itertools

from stateward.engine.core.attachments import as_attachment
from stateward.engine.core.documents import Document
from stateward.engine.core.messages import Message, Request


def corrected(request: Request, may_have_images: bool) -> Request:
    """The request with one system message at its start, and any PDF that was given as an image as a document."""
    messages = request.messages
    if len(messages) > 1 and messages[0].role == messages[1].role == "system":
        leading = [each.content for each in itertools.takewhile(lambda m: m.role == "system", messages)]
        system = Message(role="system", content="\n\n".join(dict.fromkeys(filter(None, leading))))
        messages = (system, *messages[len(leading) :])
    if may_have_images and any(message.images for message in messages):
        messages = tuple(_with_documents(each) if each.images else each for each in messages)
    return request if messages is request.messages else request.model_copy(update={"messages": messages})


def _with_documents(message: Message) -> Message:
    attachments = [as_attachment(image) for image in message.images]
    documents = tuple(each for each in attachments if isinstance(each, Document))
    if not documents:
        return message
    images = tuple(each for each in attachments if not isinstance(each, Document))
    return message.model_copy(update={"images": images, "documents": (*documents, *message.documents)})
