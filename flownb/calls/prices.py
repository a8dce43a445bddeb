"""What a call costs. An unknown price is `None`, never zero."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache, partial
from time import time
from typing import TYPE_CHECKING, NamedTuple

from flownb.core.calls import Request, Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

    from flownb.providers.provider import Provider

# Some models charge more for a long prompt. Under this many tokens, each has one rate.
_SHORT = 8_000
# The service tier of a deferred answer.
BATCH = "batch"
# These services document that every batch costs half, and the table lacks that rate for some of their models.
_HALF_PRICE_BATCHES = ("openai", "azure")


class Mode(NamedTuple):
    """How a call is served, which selects among a model's rates."""

    service_tier: str | None = None
    speed: str | None = None


class _Tokens(NamedTuple):
    """A call's tokens, by the rate that they are paid at."""

    read: int = 0  # input that does not involve the prompt cache
    cached: int = 0
    stored: int = 0  # written to the cache
    stored_1h: int = 0  # written to the one-hour cache
    written: int = 0  # output


def mode_asked(request: Request) -> Mode:
    """For a call that has no answer yet. Once it has one, its usage says how it was really served."""
    params = request.params
    return Mode(params.get("service_tier"), params.get("speed") or params.get("anthropic_speed"))


def price_of(provider: Provider, usage: Usage | None) -> float | None:
    """Dollars, by the provider's own `price` or else by the genai-prices table."""
    if usage is None or usage.input_tokens is None or usage.output_tokens is None:
        return None
    if (own := getattr(provider, "price", None)) is not None:
        usual = float(usage.input_tokens * own[0] + usage.output_tokens * own[1]) / 1e6
        return usual / 2 if usage.service_tier == BATCH else usual
    if (listing := provider.price_listing) is None:
        return None
    cached = min(usage.cached_tokens, usage.input_tokens)
    stored = min(usage.cache_write_tokens, usage.input_tokens - cached)
    stored_1h = min(usage.cache_write_1h_tokens, stored)
    tokens = _Tokens(usage.input_tokens - cached - stored, cached, stored - stored_1h, stored_1h, usage.output_tokens)
    mode = Mode(usage.service_tier, usage.speed)
    if usage.input_tokens >= _SHORT:
        return _from_table(*listing, mode, tokens)
    if (rates := _rates(*listing, mode, time() // 60)) is None:
        return None
    fee, *per_token = rates
    return fee + sum(rate * count for rate, count in zip(per_token, tokens, strict=True))


def replayed_price(provider: Provider, usage: Usage | None, recorded: float | None) -> float | None:
    """The price that was recorded, unless the user has given the provider a `price` of its own."""
    return recorded if getattr(provider, "price", None) is None else price_of(provider, usage)


def is_priced(provider: Provider) -> bool:
    return price_of(provider, Usage(1, 1)) is not None


@lru_cache(maxsize=64)
def _rates(model: str, service: str, mode: Mode, minute: float) -> tuple[float, ...] | None:
    """The fee for a call, then the price of one token of each kind.

    Cached, because the table is slow. `minute` expires the cache, since some rates depend on the time of day.
    """
    if (fee := _from_table(model, service, mode, _Tokens())) is None:
        return None
    with_one_token = [_from_table(model, service, mode, _Tokens(**{kind: 1})) or fee for kind in _Tokens._fields]
    return fee, *(price - fee for price in with_one_token)


def _from_table(model: str, service: str, mode: Mode, tokens: _Tokens) -> float | None:
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=tokens.read + tokens.cached + tokens.stored + tokens.stored_1h,
        output_tokens=tokens.written,
        cache_read_tokens=tokens.cached or None,
        cache_write_tokens=tokens.stored + tokens.stored_1h or None,
        cache_write_1h_tokens=tokens.stored_1h or None,
    )
    context = {"processing": BATCH} if mode.service_tier == BATCH else mode._asdict()
    calculate = partial(genai_prices.calc_price, usage, model, price_context=context)
    with suppress(LookupError):
        found = calculate(provider_api_url=service) if "://" in service else calculate(provider_id=service)
        return _dollars(found, mode)
    with suppress(LookupError):  # a service that the table does not know, with one of OpenAI's models, is a proxy
        return _dollars(calculate(provider_id="openai"), mode)
    return None


def _dollars(found: PriceCalculation, mode: Mode) -> float:
    if mode.service_tier == BATCH and found.provider.id in _HALF_PRICE_BATCHES:
        # The table applies no special rates to a model that one service borrows from another's list.
        variants = found.model.price_variants if found.model in found.provider.models else None
        if not any(variant.when.get("processing") == BATCH for variant in variants or ()):
            return float(found.total_price) / 2
    return float(found.total_price)
