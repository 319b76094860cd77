"""Raw files in, a prepared folder out."""
