"""The networks, in plain torch.

Shapes: T tokens of a packed batch, B sequences, K hypotheses for each, S source length, L target
length, D width, H heads, V vocabulary.
"""
