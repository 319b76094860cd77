# @package _global_
defaults:
  - override /model: bert_tiny

prepare:
  _target_: heedful.preprocessing.stages.pretraining.PretrainingStage

task:
  _target_: heedful.pipeline.tasks.pretraining.PretrainingTask
  fresh_masks: true  # false keeps the stored masks in every epoch
  first_mask_share: null  # it moves to the data's share over the run; null is twice that for ModernBERT
