# @package _global_
# English to Chinese, from the cmn.txt of manythings.org/anki. Training follows the data.
defaults:
  - override /task: translation
  - override /model: transformer_tiny

prepare:
  source_column: "0"
  target_column: "1"
