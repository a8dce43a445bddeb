"""The stages that every model request passes between a step and its provider. Start with `stages.py`."""
