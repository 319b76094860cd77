# Examples:
#   heedful export checkpoint=runs/reviews format=huggingface out=reviews-hf
#   heedful export checkpoint=runs/en-de format=embeddings out=projector
#   heedful export checkpoint=runs/reviews format=onnx quantize=int8 out=reviews-int8

checkpoint: ???   # a run folder, a model folder, or a Hugging Face model by folder or name
format: ???       # huggingface (BERT, Marian), onnx (BERT), ctranslate2 (Transformer) or embeddings
out: ???          # a folder
overwrite: false  # write into a folder that is not empty, and replace an earlier export there
quantize: null    # int8 makes the weights a quarter of the size
data: null        # ONNX in int8: count changed predictions on its validation split; null is the run's
