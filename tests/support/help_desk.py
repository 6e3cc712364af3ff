"""A help desk whose runs hold personal data in every place that a journal has, and changes to plant in it."""

import json

from pydantic import Field

from stateward.engine import Agent, Approve, Document, Event, Failure, UserQueryReceived, only_if, tool
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant

EMAIL, CARD, PHONE, NAME = "zoë.lee@mail.test", "4111 1111 1111 1111", "+44 20 7946 0958", "Zoë O'Neil"
CUSTOMER, OPERATOR, KEY = "CUST-482913", "ana.ruiz@desk.test", "sk-" + "k7" * 14
PERSONAL = [EMAIL, CARD, PHONE, NAME, CUSTOMER, OPERATOR, KEY]
CHAT = f"chat-{EMAIL}"


class Customer(Event):
    number: str = Field(pattern=r"^CUST-\d{6}$")
    email: str = Field(pattern=r"^[\w.]+@\w+\.\w+$")
    note: bytes


def play(request):
    if (last := request.messages[-1]).role == "user":
        return tool_call("find", email=EMAIL)
    if "CUST" in last.content:
        return tool_call("call_back", phone=PHONE)
    if last.is_error and "answers" in last.content:
        return tool_call("refund", card=CARD, amount=250)
    return f"{NAME}, it is refunded to {CARD}."


def desk(system: str = "Be brief.", limit: int = 1_000, model=None):
    async def find(email: str) -> Customer:
        return Customer(number=CUSTOMER, email=email, note=json.dumps({"name": NAME, "tel": PHONE}).encode())

    async def call_back(phone: str) -> str:
        raise Failure("permanent", f"nobody answers {phone!r}")

    @tool(approval=True)
    async def refund(card: str, amount: int) -> str:
        return f"Paid {amount} to {card.replace(' ', '')}."

    def small(log, arguments):
        return arguments["amount"] <= limit

    model = model or ScriptedModel(default=play)
    return assistant(model, tools=[find, call_back, refund], system=system, require=[only_if(refund, small)])


def store_chat(store, id=CHAT, **changes):
    letter = Document.from_bytes(f"From {NAME} <{EMAIL}>\nCard {CARD}\n".encode(), name="letter.txt")
    query = UserQueryReceived(content=f"I am {NAME},\n{EMAIL}. My key is {KEY}", documents=(letter,))
    with Agent(desk(**changes), store=store) as agent:
        [call] = agent.run(query, id=id, actor=EMAIL, metadata={"phone": PHONE, EMAIL: CUSTOMER}).pending
        assert agent.send(id, Approve(call=call.id), actor=OPERATOR, key=f"ok-{EMAIL}").state == "answered"
