"""`sgg analyze`: why a run misses what it misses."""
