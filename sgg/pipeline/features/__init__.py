"""From a network's maps to stored rows."""
