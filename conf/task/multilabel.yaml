# @package _global_
# What `prepare task=classification labels=multiple` makes.
defaults:
  - override /model: bert_tiny
  - override /optimizer: adamw

prepare:
  _target_: heedful.preprocessing.stages.multilabel.MultiLabelStage

task:
  _target_: heedful.pipeline.tasks.multilabel.MultiLabelTask
