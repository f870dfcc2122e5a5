"""Stage 3: relation models, trained on the cache."""
