accelerator: auto  # the GPUs if there are any, or else the CPU
devices: auto      # all GPUs, or one process on the CPU
num_nodes: 1
strategy: auto     # DDP on more than one device
precision: null    # 32-true, bf16-mixed or 16-mixed
max_steps: null
max_epochs: null
gradient_clip_val: 1.0
activation_checkpointing: false  # true recomputes each Transformer or BERT block, to save memory
