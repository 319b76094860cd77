# @package _global_
# A first check of a new setup: the loss on one batch must fall to near zero.
one_batch: true
batch_tokens: 512
average: 0.0
validate_every: 1000
model:
  dropout: 0.0
optimizer:
  weight_decay: 0.0
trainer:
  max_steps: 150
