# @package _global_
defaults:
  - override /model: bert_tiny
  - override /optimizer: adamw

prepare:
  _target_: heedful.preprocessing.stages.tagging.TaggingStage

task:
  _target_: heedful.pipeline.tasks.tagging.TaggingTask
