"""The feature store: its layout, writer and reader."""
