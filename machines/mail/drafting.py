"""What the model is told, what it must answer, and what it may not make up."""

import re
from datetime import datetime

from pydantic import BaseModel, Field

from stateward.engine import Message
from stateward.machines.mail.events import Action
from stateward.machines.mail.message import Mail, Person

# In bytes, which bound tokens in any script: the prompt leaves room to answer in a context of 4,096 tokens.
_MAX_EXCERPT = 2400

_EMAIL = re.compile(r"(?<![\w.+'-])\w[\w.+'-]*@[\w-]+(?:\.[\w-]+)+")
_LINK = re.compile(r"(?:https?://|\bwww\.)[^\s<>\"]*[\w/]", re.IGNORECASE)


# The model's structured reply. A docstring would go into its JSON schema, and so into the key of each call.
class Answer(BaseModel, str_strip_whitespace=True):
    action: Action
    query: str = Field(default="", max_length=200)
    when: datetime | None = None
    reply: str = Field(min_length=2, max_length=2000)


# A small model follows examples where it ignores instructions, and chooses "none" too often if that is last.
_EXAMPLES = {
    "From: Cy\nSubject: Second draft\n\nThe second draft is fine, thanks.": Answer(
        reply="Thank you for letting me know. I am pleased that the second draft works.", action="none"
    ),
    "From: Al\nSubject: Portfolio\n\nHave you written about gardening? I would like to see samples.": Answer(
        reply="Thank you for asking. I am glad to share my work on gardening.",
        action="search_knowledge_base",
        query="gardening",
    ),
    "From: Bea\nSubject: Newsletter\n\nCan we have a call about our newsletter?": Answer(
        reply="Thank you for writing. I would be happy to talk about your newsletter.", action="schedule_call"
    ),
}


def prompt(email: str, writer: Person, now: datetime) -> list[Message]:
    instructions = (
        f"You are {writer.name or 'the writer'}, a freelance writer. Today is {now:%A %Y-%m-%d}. "
        "Each message is an email from a different client. Answer it in JSON.\n"
        "reply: a short, polite answer in the client's language. Make up no address, link, price or time; "
        "the articles found or the time of the call are added for you.\n"
        'action: "search_knowledge_base" if the client asks for samples or past articles, '
        '"schedule_call" if the client asks to talk, otherwise "none".\n'
        "query: for a search, the topic in a few words.\n"
        "when: for a call, the date and time that the client asked for, otherwise null."
    )
    messages = [Message(role="system", content=instructions)]
    for example, answer in _EXAMPLES.items():
        messages.append(Message(role="user", content=example))
        messages.append(Message(role="assistant", content=answer.model_dump_json()))
    return [*messages, Message(role="user", content=email)]


def excerpt(mail: Mail) -> str:
    """The mail without the earlier mail that it quotes, cut to size."""
    own_words = "\n".join(line for line in mail.body.splitlines() if not line.startswith(">"))
    attached = f"\nAttached: {', '.join(mail.attachments)[:200]}" if mail.attachments else ""
    sender = mail.sender.name or mail.sender.address
    text = f"From: {sender}\nSubject: {mail.subject[:200]}{attached}\n\n{own_words or mail.body}"
    return text.encode()[:_MAX_EXCERPT].decode(errors="ignore")


def reject_invented_addresses(answer: Answer, mail: Mail, writer: Person) -> None:
    people = (writer, mail.sender, *mail.to, *mail.cc, *mail.reply_to)
    known = _addresses(" ".join([mail.subject, mail.body, *(person.address for person in people)]))
    if invented := sorted(_addresses(answer.reply) - known):
        raise ValueError(f"the client's email does not mention {', '.join(invented)}. Leave that out.")


def _addresses(text: str) -> set[str]:
    links = (re.sub(r"^(https?://)?(www\.)?|/$", "", link) for link in _LINK.findall(text.lower()))
    return {*_EMAIL.findall(text.lower()), *links}
