network: bert
width: 256
heads: 4
feed_forward: 1024
layers: 4
max_positions: 512
segment_types: 2
start: local  # or paper
dropout: null
