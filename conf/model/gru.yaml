network: recurrent
cell: gru
width: 128           # of an embedding
state_width: 256
layers: 1
bidirectional: true
attention: bahdanau  # or conditional; or Luong's dot, general or concat
input_feeding: true  # with Luong's attention
tied: true
dropout: null
