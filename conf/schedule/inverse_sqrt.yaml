name: inverse_sqrt
warmup: 0.1  # below 1 a share of the run, from 1 on steps
