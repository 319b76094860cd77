# @package _global_
prepare:
  _target_: heedful.preprocessing.stages.translation.TranslationStage

task:
  _target_: heedful.pipeline.tasks.translation.TranslationTask
  label_smoothing: 0.1
  consistency: 0.0
