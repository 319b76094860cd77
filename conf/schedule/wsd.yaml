name: linear  # warm-up, stable, decay
warmup: 0.02  # below 1 a share of the run, from 1 on steps
decay: 0.2    # the rate stays level until this last share of the run, and then falls in a line
floor: 0.0    # the last learning rate, as a share of the peak
