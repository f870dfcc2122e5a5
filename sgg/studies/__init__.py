"""Ablation grids, their statistics and the report."""
