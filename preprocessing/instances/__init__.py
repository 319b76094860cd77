"""Records from text: translation pairs, and BERT's sentences, their pairs and masks."""
