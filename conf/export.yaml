# Examples:
#   heedful export checkpoint=runs/reviews format=huggingface out=reviews-hf
#   heedful export checkpoint=runs/en-de format=embeddings out=projector

checkpoint: ???   # a run folder, a model folder, or a Hugging Face BERT by folder or name
format: ???       # huggingface or onnx for a BERT, ctranslate2 for a Transformer, or embeddings
out: ???          # a folder
overwrite: false  # write into a folder that is not empty, and replace an earlier export there
