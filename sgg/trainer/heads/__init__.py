"""Relation heads: one file and one line here each."""

from sgg.trainer.heads.bgnn import Bgnn
from sgg.trainer.heads.freq import Freq
from sgg.trainer.heads.grcnn import GraphRcnn
from sgg.trainer.heads.imp import Imp
from sgg.trainer.heads.motifs import Motifs
from sgg.trainer.heads.product import Product
from sgg.trainer.heads.transformer import Transformer
from sgg.trainer.interface.components import Head

HEADS: dict[str, type[Head]] = {
    "freq": Freq,
    "product": Product,
    "imp": Imp,
    "motifs": Motifs,
    "transformer": Transformer,
    "grcnn": GraphRcnn,
    "bgnn": Bgnn,
}
