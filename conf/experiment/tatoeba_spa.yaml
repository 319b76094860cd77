# @package _global_
# Spanish to English, from the spa.txt of manythings.org/anki. Training follows the data.
defaults:
  - override /task: translation
  - override /model: transformer_tiny

prepare:
  source_column: "1"
  target_column: "0"
