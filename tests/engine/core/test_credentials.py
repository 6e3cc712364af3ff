from stateward.engine.core.credentials import MASK, mask, secret_words


def test_a_secret_that_begins_with_another_is_masked_whole():
    secrets = secret_words(["Bearer abcdefgh", "abcdefgh-and-more"])
    assert mask("Bearer abcdefgh-and-more, abcdefgh", secrets) == f"Bearer {MASK}, {MASK}"
