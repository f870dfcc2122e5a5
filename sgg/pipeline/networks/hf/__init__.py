"""Detectors and backbones from Hugging Face."""
