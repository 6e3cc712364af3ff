"""What a model was told."""


def results(request):
    return [message.content for message in request.messages if message.role == "tool"]


def echo(calls):
    """A model's step that makes these calls for each query, and then answers with their results."""

    def step(request):
        since_reply = [message.role for message in reversed(request.messages)].index
        if request.messages[-1].role != "tool":
            return calls
        return " | ".join(results(request)[-since_reply("assistant") :])

    return step
