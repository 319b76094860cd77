"""The prepared folder on disk, and the one way in which files are written."""
