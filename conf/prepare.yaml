# Examples:
#   heedful prepare task=translation source=train.en target=train.de out=data/en-de
#   heedful prepare task=translation input=pairs.csv source_column=en target_column=de out=data/en-de
#   heedful prepare task=pretraining input='wiki/*' vocab_size=8000 out=data/wiki
#   heedful prepare task=classification input=reviews.csv text=review label=stars \
#                   vocabulary=google-bert/bert-base-uncased out=data/reviews
#   heedful prepare experiment=tatoeba_spa input=spa.txt out=data/es-en
#
# An input is a file, a folder or a quoted glob, compressed or not. A column is a name, or a
# position counted from 0.
#
# All tasks take:
#   out=DIR                      the prepared folder; overwrite=true replaces another
#   valid_input=F | valid_size=N validation data, or the share or count to split off (about 5%)
#   exclude=F                    a test set, whose texts are kept out of training
#   vocabulary=F | vocab_size=N  a vocab.txt, tokenizer.json or checkpoint, or the size to train
#   add_tokens=F                 new words for it, one on each line
#   max_length=N                 for labels and tags it follows the data, unless it is given
#   lowercase= strip_accents= format= header= encoding= workers= seed=
#   language=CODE                whose rules split sentences; for translation, the source's
# translation:
#   source=F target=F [valid_source=F valid_target=F], or input=F [source_column= target_column=]
#   joint_vocabulary=true level=subword|word max_ratio=3 drop_copies=true
#   filter=true                  drops misaligned and wrong-language pairs, from 2,000 pairs on
# pretraining:
#   input=F [text=COLUMN] dupe_factor=1 mask_share=0.15 whole_word=false next_sentence=true
#   (next_sentence=false with the vocabulary of a RoBERTa, XLM-R, DistilBERT or ModernBERT)
# translation and pretraining:
#   scheduler=ADDRESS            prepare on a Dask cluster that shares the file system
# classification, squad, tagging and embedding:
#   group=COLUMN                 rows with the same cell, such as an author, stay on one side
# classification:
#   input=F text=COLUMN [text_pair=COLUMN] label=COLUMN labels=auto|classes|real [positive=LABEL]
#   for several labels a text: labels=multiple [label_separator=,], with label=COLUMN or label=A,B,C
#   label_names=FILE names numbered labels; fastText lines and a folder for each class need no columns
#   windows=false cuts a text at max_length, where by default it is read whole
# squad:
#   input=F max_question=64 max_answer=30 [stride=TOKENS] unanswerable=auto|true|false
# tagging:
#   input=F [word_column= tag_column= sentence_column=], or input=F text=COLUMN spans=COLUMN
#   [offsets=characters|utf16], or a BRAT folder; label_names=FILE names numbered tags
# embedding:
#   input=F text=QUERIES text_pair=PASSAGES [negative=COLUMN | label=COLUMN]
#
# `heedful prepare task=NAME --cfg job` prints every setting of a task with its default.

defaults:
  - _self_
  - model: null
  - optimizer: null
  - schedule: null
  - trainer: null
  - task: null
  - experiment: null
