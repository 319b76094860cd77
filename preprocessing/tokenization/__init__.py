"""Vocabularies, and how a text becomes a network's input."""
