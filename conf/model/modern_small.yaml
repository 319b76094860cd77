network: modernbert
width: 512
heads: 8
feed_forward: 1344
layers: 4
max_positions: 8192
window: 256  # tokens that a local layer sees
global_every: 3
global_theta: 10000
local_theta: 10000
pooling: mean  # or cls
start: local  # or paper
dropout: null
