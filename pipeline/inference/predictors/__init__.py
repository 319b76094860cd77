"""What `predict` gives for each task. Each file here is found without being listed."""
