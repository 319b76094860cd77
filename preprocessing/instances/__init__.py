"""BERT's pretraining instances: sentences, pairs of them, and masks."""
