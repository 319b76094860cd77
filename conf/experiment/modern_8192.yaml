# @package _global_
# Extends the context to 8,192 tokens. Prepare with vocabulary= the run of modern_1024.
defaults:
  - override /task: pretraining
  - override /schedule: wsd

prepare:
  max_length: 8192
  next_sentence: false
  mask_share: 0.3
task:
  first_mask_share: 0.3
model:
  dropout: 0.0
trainer:
  max_epochs: 0.5
