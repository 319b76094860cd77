# Examples:
#   heedful translate checkpoint=runs/en-de input=news.en output=news.de
#   heedful translate checkpoint=runs/en-de input=guide.md output=guide.de.md glossary=terms.tsv
#   heedful translate checkpoint=runs/en-de input=rows.csv text=review output=rows.de.csv
#   echo "A dog runs." | heedful translate checkpoint=runs/en-de attention=pictures
#   heedful translate checkpoint=runs/en-de input=news.en n_best=3
#   heedful translate checkpoint=runs/de-en input=more.de output=more.en sample=true seed=1
#   heedful translate checkpoint=runs/en-de input=crawl.en target=crawl.de

checkpoint: ???      # a run folder, a model folder or a CTranslate2 export
input: null          # plain lines, a document or a table; null reads standard input
output: null         # null writes standard output; of lines, a table gets source and translation
overwrite: false     # let output= replace a file that exists
beam: 5
n_best: null         # print so many translations with their scores, as JSON Lines
length_penalty: 1.0  # a score is the log probability / length ** length_penalty
length_ratio: 2.0    # a translation has at most length_ratio * source tokens + 10
early_stop: true     # false searches on while any hypothesis can still win, which is slower
sample: false        # draw each token at random, as back-translation wants, in place of search
seed: 0              # of the samples
temperature: 1.0     # below 1, samples keep closer to the likeliest tokens
top_k: 10            # a sample draws from so many of the likeliest tokens
split: true          # translate the sentences of a line one by one
protect: true        # keep tags, placeholders, addresses, emoji, capitals and numbers
language: null       # whose rules split sentences; null is that of the model's sources
glossary: null       # a table of source and target terms; an empty target keeps the source
text: null           # of a table: the column to translate
header: null         # of a table whose text= is a position: true if its first row is a header
target: null         # score these given translations of the input, as JSON Lines
attention: null      # a folder that gets a heat map and the weights of each line
lines_at_once: null  # read before answering: 2,000, or fewer if the input pauses
format: null         # text, markdown, html, po, xliff, srt, vtt, csv, tsv, jsonl, parquet or xlsx;
                     # null goes by the extension, and takes the <seg> of WMT and IWSLT
encoding: null       # of the input; null is UTF-8
device: auto         # or cpu, cuda, cuda:1
precision: 32-true   # bf16-mixed or 16-mixed is faster on a GPU
cuda_graphs: true    # on a GPU, record a small batch's step of beam search, and replay it
