"""The networks, each as its paper has it. What exists for speed is in `ops`.

Shapes: T tokens of a packed batch, B sequences, K hypotheses for each, S source length, L target
length, D width, H heads, d = D / H, V vocabulary.
"""
