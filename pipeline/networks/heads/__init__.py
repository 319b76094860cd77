"""An encoder with the head of a task on top. Each file here is found without being listed."""
