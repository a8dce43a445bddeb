import json
import random

import anthropic
import genai_prices
import pytest
from genai_prices.data import providers

from flownb import Flow, OpenAIProvider, Usage
from flownb.calls.prices import price_of
from tests.support.server import events, raw

SERVICES = {
    "openai": "https://api.openai.com/v1",
    "google": "https://generativelanguage.googleapis.com/v1beta/openai",
    "anthropic": "https://api.anthropic.com/v1",
    "perplexity": "https://api.perplexity.ai",
}


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("service", SERVICES)
def test_a_call_costs_what_the_price_table_says_with_its_tiers_fees_andcached_tokens(service):
    """Pricing sends no request."""
    chance, url, compared = random.Random(0), SERVICES[service], 0
    for model in next(one for one in providers if one.id == service).models:
        read = chance.choice([1, 500, 7_999, 8_000, 300_000])
        cached, written = chance.randrange(read), chance.randrange(50_000)
        tokens = genai_prices.Usage(input_tokens=read, output_tokens=written, cache_read_tokens=cached or None)
        try:
            wanted = float(genai_prices.calc_price(tokens, model.id, provider_api_url=url).total_price)
        except LookupError:
            wanted = None
        found = price_of(OpenAIProvider(model.id, base_url=url), Usage(read, written, cached_tokens=cached))
        assert found == pytest.approx(wanted), model.id
        compared += wanted is not None
    assert compared > 3


@pytest.mark.parametrize(
    ("url", "model", "share"),
    [
        ("https://api.openai.com/v1", "gpt-4o-mini", 0.5),
        ("https://api.openai.com/v1", "text-embedding-3-small", 0.5),
        ("https://shop.openai.azure.com/openai/v1", "gpt-4o-mini", 0.5),
        ("https://shop.openai.azure.com/openai/v1", "gpt-4.1", 0.5),
        ("https://api.x.ai/v1", "grok-4.3", 0.8),
        ("https://api.x.ai/v1", "grok-3", 1),
    ],
)
@pytest.mark.parametrize("read", [100, 20_000])
def test_a_batch_costs_what_its_service_charges(url, model, share, read):
    """Pricing sends no request."""
    provider = OpenAIProvider(model, base_url=url)
    usual = price_of(provider, Usage(read, 50))
    assert price_of(provider, Usage(read, 50, service_tier="batch")) == pytest.approx(usual * share)


OPUS = "claude-opus-5"


def anthropic_answer(request, usage):
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": OPUS, "usage": usage}
    text = {"type": "text", "text": "Yes"}
    if not request.body.get("stream"):
        return raw(message | {"content": [text], "stop_reason": "end_turn"})
    items = [
        {"type": "message_start", "message": message | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": text},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 200}},
        {"type": "message_stop"},
    ]
    return events(*(f"event: {item['type']}\ndata: {json.dumps(item)}\n\n".encode() for item in items))


@pytest.mark.parametrize("asker", ["provider", "client", "streaming client"])
@pytest.mark.parametrize(("speed", "for_an_hour"), [("standard", 3000), ("fast", 0), ("fast", 30_000)])
def test_fast_mode_and_the_one_hour_cache_are_in_bills_and_estimates(server, asker, speed, for_an_hour):
    written = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": for_an_hour}
    usage = {"input_tokens": 100, "output_tokens": 200, "speed": speed, "service_tier": "standard"}
    usage |= {"cache_creation_input_tokens": 1000 + for_an_hour, "cache_creation": written}
    server.answer = lambda request: anthropic_answer(request, usage)
    flow = Flow(provider=f"anthropic:{OPUS}", recording="calls.db")

    @flow.step
    def said(ctx):
        if asker == "provider":
            return ctx.llm.ask(ctx.input, params={"anthropic_speed": speed})
        with anthropic.Anthropic() as client:
            messages = [{"role": "user", "content": [{"type": "text", "text": ctx.input}]}]
            answer = client.beta.messages.create(
                model=OPUS, max_tokens=200, messages=messages, speed=speed, stream=asker != "client"
            )
            return len(list(answer))

    dollars = (100 * 5 + 1000 * 6.25 + for_an_hour * 10 + 200 * 25) / 1e6 * (2 if speed == "fast" else 1)
    assert flow.map(["a"]).usage.cost == pytest.approx(dollars)
    replayed = flow.run("a").calls("said")[0].reply.usage
    assert (replayed.cache_write_1h_tokens, replayed.speed == "fast") == (for_an_hour, speed == "fast")
    assert flow.estimate(["b", "c"]).cost == pytest.approx(2 * dollars)
    assert flow.map(list("bcdefg"), budget=1.5 * dollars).usage.cost == pytest.approx(2 * dollars)
