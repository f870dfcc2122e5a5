"""Layers that components share. Only these have forms of their own for a device."""
