"""What a model was told."""


def results(request):
    return [message.content for message in request.messages if message.role == "tool"]
