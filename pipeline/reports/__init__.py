"""What a model gets right and wrong, for a person to read: the warnings, and the page."""
