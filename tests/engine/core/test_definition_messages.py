"""Faults in a table that are easy to misread."""

import pytest

from stateward.engine import DefinitionError, Machine, State
from tests.support.kit import Answer, done


@pytest.mark.parametrize(
    "cron",
    ["*/90 * * * *", "0 1,*/25 * * *", "0 0 */32 * *", "0 0 1 */13 *", "0 0 * * */8", "*/61 * * * * *"],
)
def test_a_cron_step_larger_than_its_field_is_refused(cron):
    idle = State("idle")
    with pytest.raises(DefinitionError, match="step"):
        Machine("m", idle.at(cron).to(done), initial=idle)
    Machine("m", idle.at("*/60 */24 */31 */12 */7").to(done), initial=idle)


def test_a_lambda_inside_another_is_named_by_its_own_text():
    idle = State("idle")
    makers = [lambda: Machine("m", idle.on(Answer).when(lambda e: e.text).to(done), initial=idle)]
    with pytest.raises(DefinitionError, match=r"The guard 'e\.text' in"):
        makers[0]()
