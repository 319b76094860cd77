"""The material of `heedful demo`."""
