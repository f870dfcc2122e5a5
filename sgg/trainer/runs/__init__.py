"""The run folder, and those of earlier formats."""
