"""From the ids of a source to those of its translations."""
