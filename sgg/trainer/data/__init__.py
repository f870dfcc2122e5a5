"""Sampling and batches."""
