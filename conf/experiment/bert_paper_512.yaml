# @package _global_
# The last 10% of BERT's steps, at 512 tokens. Prepare with vocabulary= the run of bert_paper.
defaults:
  - override /task: pretraining
  - override /optimizer: adamw

prepare:
  max_length: 512
batch_tokens: 131072  # 256 full instances
average: 0.0
optimizer:
  lr: 0.00001
  weight_decay: 0.01
  betas: [0.9, 0.999]
  eps: 1.0e-6
schedule:
  warmup: 1000  # the optimizer starts anew
  floor: 0.0
trainer:
  max_steps: 100000
