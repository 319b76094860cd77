# @package _global_
# multi30k_transformer with two passes in a step, for the best score.
defaults:
  - multi30k_transformer

model:
  dropout: 0.2
task:
  consistency: 2.0
trainer:
  max_epochs: 30
