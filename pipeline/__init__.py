"""From a prepared folder to a trained, scored and usable model."""
