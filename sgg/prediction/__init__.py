"""From a photo to its graph, with only a run folder and the frozen networks."""
