# @package _global_
defaults:
  - override /model: bert_tiny

prepare:
  _target_: heedful.preprocessing.stages.pretraining.PretrainingStage

task:
  _target_: heedful.pipeline.tasks.pretraining.PretrainingTask
  fresh_masks: true  # false keeps the stored masks in every epoch
