name: muon
lr: null
weight_decay: null
momentum: 0.95
betas: [0.9, 0.98]  # of the AdamW that takes embeddings, biases and norms
eps: 1.0e-8
