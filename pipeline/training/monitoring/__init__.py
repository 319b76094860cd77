"""Validation, the best model and the log."""
