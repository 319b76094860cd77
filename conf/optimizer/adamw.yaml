name: adamw
lr: null
weight_decay: null
betas: [0.9, 0.98]
eps: 1.0e-8
