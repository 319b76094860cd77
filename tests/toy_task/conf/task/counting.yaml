# @package _global_
defaults:
  - override /model: bert_tiny

prepare:
  _target_: heedful.preprocessing.stages.counting.CountingStage

task:
  _target_: heedful.pipeline.tasks.counting.CountingTask
