# @package _global_
# Multi30k, English to German. docs/translation.md has the commands.
defaults:
  - override /task: translation
  - override /model: gru

prepare:
  vocab_size: 8000
batch_tokens: 3072
model:
  attention: conditional
  dropout: 0.3
optimizer:
  lr: 0.005
schedule:
  warmup: 0.05
trainer:
  max_epochs: 18
