network: bert
width: 512
heads: 8
feed_forward: 2048
layers: 4
max_positions: 512
segment_types: 2
start: local  # or paper
dropout: null
