"""One update of the weights, and its parts."""
