# @package _global_
# BERT-base as Devlin et al. (2019) train it: the first 90% of the steps. bert_paper_512 goes on.
defaults:
  - override /task: pretraining
  - override /model: bert_base
  - override /optimizer: adamw

prepare:
  vocab_size: 30522
  max_length: 128
batch_tokens: 32768  # 256 full instances
average: 0.0
model:
  start: paper
optimizer:
  lr: 0.0001
  weight_decay: 0.01
  betas: [0.9, 0.999]
  eps: 1.0e-6
schedule:
  warmup: 10000
  floor: 0.1  # where a line to 0 at a million steps would be
trainer:
  max_steps: 900000
