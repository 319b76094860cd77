# Examples:
#   heedful check
#   heedful check device=cuda:1
#   srun --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 heedful check
#
# It compares each fast op with its plain version on every device, and then trains each model for a
# few steps on all ranks, on GPUs also as CUDA graphs. The exit status is 1 if anything fails.

device: auto       # all GPUs, or else the CPU; or cpu, cuda, cuda:1, mps
compile: false     # train as compile=true does
steps: 12          # of each model; 0 checks the ops alone
trainer:
  devices: auto    # ranks on each node
  num_nodes: 1
  strategy: auto   # or ddp, fsdp
  precision: null  # null is what training would use
