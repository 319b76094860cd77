name: muon
lr: null
weight_decay: null
momentum: null
iterations: null  # of the orthogonalisation: 5 as published, or 3
betas: [0.9, 0.98]  # of the AdamW that takes embeddings, biases and norms
eps: 1.0e-8
