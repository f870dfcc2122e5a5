"""Training a Detectron2 detector."""
