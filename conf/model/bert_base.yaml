network: bert
width: 768
heads: 12
feed_forward: 3072
layers: 12
max_positions: 512
segment_types: 2
start: local  # or paper
dropout: 0.1
