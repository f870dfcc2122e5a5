"""Scene graph generation on cached detector features."""
