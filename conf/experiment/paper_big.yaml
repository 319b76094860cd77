# @package _global_
# The big Transformer as Vaswani et al. (2017) train it on WMT English-German.
defaults:
  - override /task: translation
  - override /model: transformer_big
  - override /optimizer: adamw
  - override /schedule: inverse_sqrt

prepare:
  vocab_size: 37000
batch_tokens: 25000
model:
  pre_norm: false
  dropout: 0.3
optimizer:
  lr: 0.000494  # the peak, (1024 * 4000) ** -0.5
  weight_decay: 0.0
  eps: 1.0e-9
schedule:
  warmup: 4000
trainer:
  max_steps: 300000
  gradient_clip_val: 0.0
