name: linear
warmup: 0.1  # below 1 a share of the run, from 1 on steps
floor: 0.05  # the last learning rate, as a share of the peak
