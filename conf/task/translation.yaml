# @package _global_
prepare:
  _target_: preprocessing.stages.translation.TranslationStage

task:
  _target_: pipeline.tasks.translation.TranslationTask
  label_smoothing: 0.1
