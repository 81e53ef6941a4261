import json

import pytest

from remit import Intake
from remit.testing import ScriptedProvider

ROUTES = {"refunds": ("Money back.", "the refund agent"), "code": ("Changes.", "the code agent")}


def says(route, confidence):
    return json.dumps({"route": route, "confidence": confidence, "reason": "Because."})


@pytest.mark.parametrize(
    ("script", "target"),
    [
        ([says("refunds", 0.7)], "the refund agent"),
        (["Refunds, I think.", says("code", 1)], "the code agent"),
        ([says("refunds", 0.69)], None),
        ([says("payroll", 1)], None),
        ([says(None, 1)], None),
        ([says("refunds", 5)] * 3, None),
        ([], None),
    ],
)
async def test_an_intent_is_routed_only_when_the_model_is_sure(script, target):
    route = await Intake(ScriptedProvider(script), ROUTES).route("It arrived broken.")
    assert route.target == target
    assert route.usage.model_calls == max(len(script), 1)
