"""OpenAI, and every service that speaks one of its APIs."""

from flownb.providers.openai.provider import OpenAIProvider

__all__ = ["OpenAIProvider"]
