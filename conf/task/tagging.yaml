# @package _global_
defaults:
  - override /model: bert_tiny
  - override /optimizer: adamw

prepare:
  _target_: preprocessing.stages.tagging.TaggingStage

task:
  _target_: pipeline.tasks.tagging.TaggingTask
