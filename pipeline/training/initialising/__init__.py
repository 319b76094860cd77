"""The model that a run starts with."""
