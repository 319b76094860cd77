"""Helpers for arrays, processes and the terminal, which know nothing of the tasks."""
