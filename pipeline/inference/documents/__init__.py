"""Documents that come out as they went in, but translated. Each format has a file."""
