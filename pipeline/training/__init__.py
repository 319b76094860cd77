"""Batching, optimizers, checkpoints and the run that joins them."""
