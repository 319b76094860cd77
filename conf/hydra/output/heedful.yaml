# @package hydra
# out= is the one place for output.
run:
  dir: ${out}
sweep:
  dir: ${out}
  subdir: ${hydra.job.override_dirname}
job:
  name: heedful
