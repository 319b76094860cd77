# Examples:
#   heedful train data=data/en-de out=runs/en-de
#   heedful train data=data/wiki out=runs/bert model=bert_mini trainer.max_epochs=20 trainer.devices=2
#   heedful train data=data/own init=runs/en-de out=runs/own
#   heedful train data=data/en-de out=runs/check experiment=overfit
#   heedful train data=data/en-de out=runs/sweep optimizer.lr=0.002,0.005 --multirun
#
# The same command again goes on with a stopped run. A null follows the data and the machine, and
# the run's config.yaml shows what it became. With no model=, so does the network's size, and
# `--cfg job` shows the tiny one. Often set within the presets:
#   trainer.max_steps= trainer.max_epochs= trainer.devices= trainer.num_nodes=
#   trainer.precision=32-true|bf16-mixed|16-mixed optimizer.lr= schedule.warmup= model.dropout=
# `--cfg job` prints them all.

defaults:
  - _self_
  - model: transformer_tiny
  - optimizer: muon
  - schedule: linear
  - trainer: auto
  - task: null
  - experiment: null

data: ???                 # a prepared folder, which also sets the task
out: ???                  # the run folder
init: null                # a checkpoint to start from; with no model=, that of the data's vocabulary
resume: null              # a kept checkpoint of another run, to go on from in this out=
freeze: null              # keep the embeddings and the encoder's first N layers fixed
mix: {}                   # mix.NAME=DIR also trains on that folder, which has the same vocabulary.
                          # A translator gets the data of its init=, unless 'mix={}' is typed
share: {}                 # share.NAME=X is its share of each step's tokens
minutes: null             # plan as many steps as fit this time, with start-up and scoring
overwrite: false          # start anew, whatever run out= holds
seed: 0
shuffle: null             # records, or runs of them, which a large corpus is read in
batch_tokens: null        # real tokens in a step over all ranks; target tokens in translation
micro_batch_tokens: null  # most tokens in one forward pass of a rank; lower it to save memory
average: 0.1              # the model is the weights' average over this share of the steps; 0 is off
validate_every: null      # steps
monitor: null             # the validation score that chooses the best model, such as f1 or loss
patience: null            # stop after so many steps with no better validation score; null never
checkpoint_every: null    # steps; null is every 10 minutes. Each validation saves too
keep_every: null          # steps between checkpoints that stay, as checkpoints/step-N.ckpt
log_every: null           # steps between rows of metrics.csv
workers: null             # processes of each rank that build batches
one_batch: false          # repeat the first batch and skip validation, as experiment=overfit does
compile: false            # fuse the kernels of each block with torch.compile
cuda_graphs: null         # on a GPU, record the step and replay it; null does so wherever that is safe
callbacks: {}             # +callbacks.NAME._target_=CLASS adds a Lightning callback
loggers: {}               # +loggers.NAME._target_=CLASS adds a Lightning logger
