network: bert
width: 1024
heads: 16
feed_forward: 4096
layers: 24
max_positions: 512
segment_types: 2
start: local  # or paper
dropout: 0.1
