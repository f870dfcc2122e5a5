"""R-CNN detectors, built from Detectron2's parts."""
