# Examples:
#   heedful export checkpoint=runs/en-de format=embeddings out=projector

checkpoint: ???   # a run folder or a model folder
format: ???       # embeddings
out: ???          # a folder
overwrite: false  # write into a folder that is not empty
