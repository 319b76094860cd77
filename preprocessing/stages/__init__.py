"""One stage for each task: its settings, and how its files become records."""
