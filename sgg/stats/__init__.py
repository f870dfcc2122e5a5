"""Stage 2: predicate priors, label vectors and codewords."""
