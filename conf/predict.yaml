# Examples:
#   heedful predict checkpoint=runs/reviews input=new.csv keep=id output=labels.csv
#   echo "Oslo wins." | heedful predict checkpoint=dslim/bert-base-NER
#   echo "Paris is the [MASK] of France." | heedful predict checkpoint=runs/bert attention=pictures
#   heedful predict checkpoint=runs/bert input=sentences.txt embed=true
#   heedful predict checkpoint=runs/search input=passages.txt prompt=document output=passages.npy
#
# The input is a file like the training data, with or without labels, or plain lines. In a line, a
# tab parts the two texts of a pair, or a question and its context. A row with no text gets nulls.

checkpoint: ???      # a run folder, a model folder, or a Hugging Face BERT by folder or name
input: null          # null reads standard input
output: null         # null writes standard output; a name may end in .csv, .tsv, .xlsx, .parquet or .npy
overwrite: false     # let output= replace a file that exists
keep: null           # columns to copy into each output, as in keep=id,date
text: null           # columns; null takes those that the model's data had
text_pair: null
word_column: null
sentence_column: null
format: null         # text forces plain lines, and answers a pipe as it comes
header: null
encoding: null       # null is UTF-8
max_length: null     # tokens read at once; null is that of the model's data
unanswerable: auto   # true lets the model give no answer, false does not; auto is as it learnt
top: 5               # fillers for each [MASK]
embed: false         # print a vector for each text, in place of a prediction
pooling: null        # mean, cls or max; null is an embedder's own, or mean
normalize: null      # to length 1; null is as an embedder does, or false
prompt: null         # an embedder's, by name: query, document or none; null is its default one
attention: null      # a folder that gets a heat map and the weights of each record
lines_at_once: null  # records read before answering: 2,000, or 1 on a terminal
device: auto         # or cpu, cuda, cuda:1
precision: 32-true   # bf16-mixed or 16-mixed is faster on a GPU
