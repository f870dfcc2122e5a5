"""Stage 1: detectors, backbones, pooling and extraction."""
