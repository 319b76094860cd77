# @package _global_
# Multi30k, English to German. docs/translation.md has the commands.
defaults:
  - override /task: translation
  - override /model: transformer_tiny

prepare:
  vocab_size: 8000
batch_tokens: 4096
model:
  dropout: 0.25
optimizer:
  lr: 0.005
schedule:
  warmup: 0.05
trainer:
  max_epochs: 36
