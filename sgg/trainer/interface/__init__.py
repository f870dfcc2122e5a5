"""What a component is, and what it is given."""
