"""Ranking, matching and metrics."""
