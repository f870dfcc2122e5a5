"""`sgg init`: presets, and the files of a new workspace."""
