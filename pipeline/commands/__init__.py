"""One thin file for each command. Only this package knows Hydra."""
