"""What a prepared folder holds, for a person to read."""
