# @package _global_
prepare:
  _target_: heedful.preprocessing.stages.translation.TranslationStage

task:
  _target_: heedful.pipeline.tasks.translation.TranslationTask
  label_smoothing: 0.1
  consistency: null   # the weight of a loss between two passes with other dropout
  word_dropout: null  # the share of input tokens, on both sides, that training replaces by <unk>
