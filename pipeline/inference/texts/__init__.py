"""Whole texts around the search: sentences, capitals, markup and numbers."""
