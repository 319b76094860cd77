# @package _global_
# modern_base with the data and schedule of Warner et al. (2024). modern_8192 goes on.
# The optimizer is Muon, and the batch, rate and length follow the corpus.
defaults:
  - override /task: pretraining
  - override /model: modern_base
  - override /schedule: wsd

prepare:
  vocab_size: 50368
  lowercase: false
  max_length: 1024
  next_sentence: false
  mask_share: 0.3
task:
  first_mask_share: 0.3
