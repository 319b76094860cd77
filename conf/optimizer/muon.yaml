name: muon
lr: null
weight_decay: null
momentum: null
iterations: null  # of the orthogonalisation: 5 as published, or 3
block: null       # it takes strips of so many rows apart; 0 takes a matrix whole
betas: [0.9, 0.98]  # of the AdamW that takes embeddings, biases and norms
eps: 1.0e-8
