"""The run folder: its checkpoint, and what a run leaves in it at the end."""
