network: modernbert
width: 768
heads: 12
feed_forward: 1152
layers: 22
max_positions: 8192
window: 128  # tokens that a local layer sees
global_every: 3
global_theta: 160000
local_theta: 10000
pooling: mean  # or cls
start: local  # or paper
dropout: null
