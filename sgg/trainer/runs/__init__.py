"""The run folder: storing a trained model, and loading it."""
