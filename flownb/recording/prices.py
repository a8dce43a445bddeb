"""What a call costs. An unknown price is `None`, never zero."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flownb.core.calls import Usage

if TYPE_CHECKING:
    from flownb.providers.provider import Provider


def price_of(provider: Provider, usage: Usage | None) -> float | None:
    """Dollars, by the provider's own `price` or else by the genai-prices table."""
    if usage is None or usage.input_tokens is None or usage.output_tokens is None:
        return None
    if (own := getattr(provider, "price", None)) is not None:
        return float(usage.input_tokens * own[0] + usage.output_tokens * own[1]) / 1e6
    endpoint = getattr(provider, "_endpoint", None)
    return None if endpoint is None else _from_table(provider.model, endpoint, usage)  # type: ignore[attr-defined]


def is_priced(provider: Provider) -> bool:
    return price_of(provider, Usage(1, 1)) is not None


def _from_table(model: str, endpoint: str, usage: Usage) -> float | None:
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=min(usage._cached_tokens, usage.input_tokens or 0) or None,
    )
    try:
        return float(genai_prices.calc_price(tokens, model, provider_api_url=endpoint).total_price)
    except LookupError:
        pass
    try:
        # An endpoint that the table does not know, serving one of OpenAI's models, is taken for a proxy.
        return float(genai_prices.calc_price(tokens, model, provider_id="openai").total_price)
    except LookupError:
        return None
