"""Boxes, ragged arrays, and scenes with their file format."""
