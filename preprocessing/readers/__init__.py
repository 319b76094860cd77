"""One reader for each kind of file. Records know the file and line they came from."""
