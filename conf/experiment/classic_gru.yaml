# @package _global_
# The textbook model: whole words, one direction, Bahdanau attention, Adam. It fits any pairs.
defaults:
  - override /task: translation
  - override /model: gru
  - override /optimizer: adamw
  - override /schedule: constant

prepare:
  level: word
  joint_vocabulary: false
  lowercase: true
batch_tokens: 640  # about 64 short sentences
task:
  label_smoothing: 0.0
model:
  width: 256
  state_width: 1024
  bidirectional: false
  tied: false
  dropout: 0.0
optimizer:
  lr: 0.001
  weight_decay: 0.0
  betas: [0.9, 0.999]
schedule:
  warmup: 0
trainer:
  max_epochs: 10
