# @package _global_
defaults:
  - override /model: bert_tiny
  - override /optimizer: adamw

prepare:
  _target_: heedful.preprocessing.stages.classification.ClassificationStage

task:
  _target_: heedful.pipeline.tasks.classification.ClassificationTask
  class_weights: null  # balanced, or a list with a weight for each class
  excerpts: 0.75       # the share of the run that reads growing excerpts, where texts are long
