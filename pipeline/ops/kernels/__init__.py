"""Our own GPU kernels, in Triton. Only `available` may be imported where that is missing."""
