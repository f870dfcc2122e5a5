"""From an image to its graph, with only a run folder and the frozen networks."""
