"""Devices, Dask and users' own code."""
