"""Images of scene graphs."""
