"""Atomic writes and locks, fingerprints, images and text."""
