import random

import pytest

from flownb import FlowContext
from flownb.improving.rewriting import Rejected, Rewriter
from flownb.templates import Template

TEMPLATE = """\
{# keep #}Never promise {{ config.what }}.{# endkeep #}
Sort this: {{ input }} {#- a comment #}
{% for team in ["a", "b"] -%}
  - {{ team }}{% if loop.last %}.{% endif %}
  {%- endfor %}
{% raw %}{{ as it is }}{% endraw %}"""


def rendered(template):
    return Template(template).render(FlowContext("IN", config={"what": "gold"}))


def test_fields_blocks_comments_and_kept_text_are_fixed_and_the_template_is_its_own_rewrite():
    rewriter = Rewriter(TEMPLATE)
    assert [part[:12] for part in rewriter.fixed] == [
        "{# keep #}Ne",
        "{{ input }}",
        "{#- a commen",
        "{% for team ",
        "{% raw %}{{ ",
    ]
    assert rewriter.template_of(TEMPLATE) == TEMPLATE
    for edit in ("Never", "Seldom"), ("{{ input }}", "{{ input | upper }}"), ('"b"', '"c"'), ("as it is", "input"):
        with pytest.raises(Rejected):
            rewriter.template_of(TEMPLATE.replace(*edit))


@pytest.mark.parametrize("seed", range(5))
def test_whatever_the_writer_adds_is_sent_as_it_was_written(seed):
    chance, rewriter = random.Random(seed), Rewriter("Say {{ input }}")
    pieces = ["{", "}", "%", "#", "-", '"', "{{", "{% raw %}", "{% endraw %}", "{{ 7*7 }}", "ctx", " ", "\n", "\\"]
    for _ in range(60):
        before, after = ("".join(chance.choices(pieces, k=chance.randint(0, 6))) for _ in range(2))
        assert rendered(rewriter.template_of(f".{before}{{{{ input }}}}{after}.")) == f".{before}IN{after}."


def test_a_quote_is_an_input_or_a_long_passage_of_one_that_the_prompt_did_not_have():
    rewriter = Rewriter("Such as 'My card is blocked'. {{ input }}")
    letter = "Dear bank, last Tuesday I sent forty pounds to my landlord and it has not arrived. Yours, Kim"
    rewriter.protect(["My card is blocked", "refund", {"country": "Norway", "body": letter}, "我的卡被偷了", "退款"])
    rewriter.template_of("A refund (退款) to Norway, as in 'my card is blocked', or to a landlord. {{ input }}")
    for quote in "i SENT forty pounds to my landlord, and it has not arrived", "我的卡被偷了":
        with pytest.raises(Rejected, match="quoted"):
            rewriter.template_of(f"{quote} is a transfer. {{{{ input }}}}")
