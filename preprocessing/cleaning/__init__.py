"""Which records to keep, and what their labels mean."""
