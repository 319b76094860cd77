"""Two names that training and the tasks import from here."""

from heedful.preprocessing.reporting.blocks import clipped, spread

__all__ = ["clipped", "spread"]
