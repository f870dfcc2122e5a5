"""Detectors and backbones, behind one interface."""
