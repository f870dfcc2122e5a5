"""The model around every head, its criterion and its post-processor."""
