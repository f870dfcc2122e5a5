"""Readers for each dataset format, and `sgg prepare`."""
