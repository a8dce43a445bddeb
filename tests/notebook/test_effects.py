"""What a person in a notebook does about an effect that failed, or whose input has changed."""

import pytest

from tests.support.notebook import new_shell


@pytest.fixture
def shell():
    with new_shell() as shell:
        yield shell


def test_after_a_typo_the_message_offers_fresh(shell):
    shell.run("%flow input 'a'\npaid = []")
    assert "--fresh" in shell.fails("%%flowstep pay --effect\npaid.apend(1)").message
    refused = shell.fails("%%flowstep pay --effect\npaid.append(1)")
    assert refused.error == "EffectError" and "--fresh" in refused.message
    shell.run("%%flowstep pay --effect --fresh\npaid.append(1)", "%%flowstep pay --effect\npaid.append(1)")
    assert shell.value("paid") == [1]


def test_fresh_is_not_offered_where_it_would_repeat_other_items(shell):
    message = shell.fails("%%flowstep pay --effect --each [1,0]\n1 / ctx.item").message
    assert "--not-done" in message and "--fresh" not in message


def test_a_key_is_added_after_the_input_has_gained_a_field(shell):
    shell.run("%flow input {'id': 1}\npaid = []", "%%flowstep pay --effect\npaid.append(ctx.input['id'])")
    shell.run("%flow input {'id': 1, 'note': ''}")
    assert "--key" in shell.fails("%%flowstep pay --effect\npaid.append(ctx.input['id'])").message
    keyed = "%%flowstep pay --effect --key ctx.input['id']\npaid.append(ctx.input['id'])"
    shell.run(keyed, "%flow input {'id': 2}", keyed)
    assert shell.value("paid") == [1, 2]
