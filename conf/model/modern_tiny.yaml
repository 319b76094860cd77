network: modernbert
width: 128
heads: 2
feed_forward: 192
layers: 3
max_positions: 8192
window: 256  # tokens that a local layer sees
global_every: 1
global_theta: 10000
local_theta: 10000
pooling: mean  # or cls
start: local  # or paper
dropout: null
