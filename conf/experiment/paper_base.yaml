# @package _global_
# The base Transformer as Vaswani et al. (2017) train it on WMT English-German.
defaults:
  - override /task: translation
  - override /model: transformer_base
  - override /optimizer: adamw
  - override /schedule: inverse_sqrt

prepare:
  vocab_size: 37000
batch_tokens: 25000
model:
  pre_norm: false
  dropout: 0.1
optimizer:
  lr: 0.000699  # the peak, (512 * 4000) ** -0.5
  weight_decay: 0.0
  eps: 1.0e-9
schedule:
  warmup: 4000
trainer:
  max_steps: 100000
  gradient_clip_val: 0.0
