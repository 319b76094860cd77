"""All that exists for speed. A docstring gives each op's formula, and a test holds the op to it.

Shapes: T tokens of a packed batch, B sequences, K hypotheses for each, S source length, L target
length, D width, H heads, d = D / H, V vocabulary.
"""
