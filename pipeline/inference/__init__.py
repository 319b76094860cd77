"""Using a trained model, without a Trainer."""
