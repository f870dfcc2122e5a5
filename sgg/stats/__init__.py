"""Stage 2: predicate priors, word embeddings and codewords."""
