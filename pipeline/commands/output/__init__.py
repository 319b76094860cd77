"""What a command writes: its results, its scores and its log."""
