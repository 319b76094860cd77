network: bert
width: 128
heads: 2
feed_forward: 512
layers: 2
max_positions: 512
segment_types: 2
start: local  # or paper
dropout: null
