"""The training loop, a step, and inference."""
