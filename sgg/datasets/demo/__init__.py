"""The demo dataset, generated from a seed."""
