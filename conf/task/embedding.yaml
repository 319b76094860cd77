# @package _global_
defaults:
  - override /model: bert_tiny
  - override /optimizer: adamw

prepare:
  _target_: heedful.preprocessing.stages.embedding.EmbeddingStage

task:
  _target_: heedful.pipeline.tasks.embedding.EmbeddingTask
  scale: 20.0  # of the cosines in the loss: one over the temperature
