"""Which records each step trains on, and their way to the ranks."""
