"""The commands for a Python program, and the modules for its own Trainer."""
