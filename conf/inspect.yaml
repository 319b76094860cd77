# Examples:
#   heedful inspect data=data/en-de
#   heedful inspect data=data/wiki split=valid limit=null format=jsonl

data: ???     # a prepared folder
split: train  # or valid
limit: 5      # records; null shows all
format: text  # or jsonl
