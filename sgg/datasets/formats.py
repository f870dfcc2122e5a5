"""The reader of each `data.format`."""

from sgg.datasets import coco, gqa, open_images, scenes_file, vg150, visual_genome, vrd
from sgg.datasets.reader import Format

FORMATS: dict[str, Format] = {
    "demo": scenes_file.FORMAT,
    "scenes": scenes_file.FORMAT,
    "vg150": vg150.FORMAT,
    "vrd": vrd.FORMAT,
    "visual-genome": visual_genome.FORMAT,
    "gqa": gqa.FORMAT,
    "open-images": open_images.FORMAT,
    "coco": coco.FORMAT,
}
