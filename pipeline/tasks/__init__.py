"""One LightningModule for each task: its batches, loss and metrics."""
