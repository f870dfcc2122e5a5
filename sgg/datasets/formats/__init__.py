"""The reader of each `data.format`."""

from sgg.datasets.formats import coco, gqa, label_studio, open_images, psg, scenes, vg150, visual_genome, vrd
from sgg.datasets.formats.reader import Format

FORMATS: dict[str, Format] = {
    "demo": scenes.FORMAT,
    "scenes": scenes.FORMAT,
    "vg150": vg150.FORMAT,
    "vrd": vrd.FORMAT,
    "visual-genome": visual_genome.FORMAT,
    "gqa": gqa.FORMAT,
    "open-images": open_images.FORMAT,
    "coco": coco.FORMAT,
    "psg": psg.FORMAT,
    "label-studio": label_studio.FORMAT,
}
