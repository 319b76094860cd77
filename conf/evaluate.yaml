# Examples:
#   heedful evaluate checkpoint=runs/en-de source=test.en target=test.de
#   heedful evaluate checkpoint=runs/en-de input=test.tsv baseline=runs/older
#   heedful evaluate hypotheses=theirs.de source=test.en target=test.de
#   heedful evaluate checkpoint=runs/bert data=data/wiki
#   heedful evaluate checkpoint=runs/reviews input=test.csv report=test.html
#   heedful evaluate checkpoint=runs/reviews input=test.csv baseline=runs/older
#   heedful evaluate checkpoint=runs/search input=test.tsv corpus=passages.txt
#   heedful evaluate checkpoint=dslim/bert-base-NER input=test.conll

checkpoint: null      # a run or model folder, a Hugging Face model, or a CTranslate2 export
hypotheses: null      # translation: score this file of another system's output instead
data: null            # score the validation split of this prepared folder,
input: null           # or this file,
source: null          # or these two aligned files
target: null
corpus: null          # embedders and rerankers: more passages to search, as lines or a table
report: null          # write a page of the scores and the mistakes to this HTML file
output: null          # translation: keep the translations in this file
overwrite: false      # let report= and output= replace a file that exists
source_column: null   # null takes the columns that the model's data had
target_column: null
text: null
text_pair: null
negative: null
label: null
word_column: null
tag_column: null
sentence_column: null
spans: null
format: null
header: null
encoding: null        # null is UTF-8
beam: null            # translation: 5
length_penalty: null  # translation: 1.0
early_stop: null      # translation: true; false searches on while any hypothesis can still win
split: null           # translation: sentence by sentence; true, but false for data=
protect: null         # translation: keep markup and capitals; true, but false for data=
language: null        # translation: whose rules split sentences; null is that of the model's sources
tokenize: null        # BLEU's tokeniser: 13a, intl, zh, ja-mecab, ko-mecab, char or none
lowercase: null       # translation: true ignores case in the scores
glossary: null        # translation: a table of source and target terms, which adds term_accuracy
baseline: null        # another checkpoint, or a translator's output, for a paired test of which is better
label_separator: null # several labels: null is that of the model's data
label_names: null     # a file that names the numbers
offsets: null         # spans: characters or utf16; null tells by the spans
positive: null        # two classes: the one whose F1 is given
unanswerable: null    # answers: true lets the model give none, false does not; null is auto
max_length: null      # BERT: null is that of the model's data
device: auto          # or cpu, cuda, cuda:1
precision: 32-true    # bf16-mixed or 16-mixed is faster on a GPU
