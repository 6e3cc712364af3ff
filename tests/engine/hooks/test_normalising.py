from stateward.engine.hooks import Normalise
from tests.support.calls import through


def test_a_result_is_converted_then_cleaned_and_shortened():
    messy = {
        "log": ["\x1b[31mred\x1b[0m\r\ncafe\u0301\x00\U000e0041\u202e", "می\u200cروم"],
        "long": "x" * 5_000,
        "n": 1,
    }
    result, _ = through(messy, Normalise(lambda found: found | {"n": 2}, longest=300))
    assert result["log"] == ["red\ncaf\u00e9", "می\u200cروم"] and result["n"] == 2
    assert len(result["long"]) <= 300 and "4,740 characters left out" in result["long"]
