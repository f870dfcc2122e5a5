"""The training loop, a step, inference, and loading a run."""
