"""Helpers for arrays, memory and the terminal, which know nothing of the tasks."""
