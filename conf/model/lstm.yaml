defaults:
  - gru
  - _self_

cell: lstm
