"""The Hydra configuration, installed as `pipeline.conf`."""
