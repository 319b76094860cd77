"""Array, process and progress helpers that know nothing of text."""
