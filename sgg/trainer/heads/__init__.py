"""Relation heads: one file and one line here each."""

from typing import TYPE_CHECKING

from sgg.trainer.registry import Registry

if TYPE_CHECKING:
    from sgg.trainer.interface.components import Head

HEADS: "Registry[Head]" = Registry(
    __name__,
    {
        "mlp": "mlp:Mlp",
        "freq": "freq:Freq",
        "product": "product:Product",
        "imp": "imp:Imp",
        "motifs": "motifs:Motifs",
        "transformer": "transformer:Transformer",
        "grcnn": "grcnn:GraphRcnn",
        "bgnn": "bgnn:Bgnn",
        "vtranse": "vtranse:VTransE",
        "msdn": "msdn:Msdn",
        "vctree": "vctree:VcTree",
        "kern": "kern:Kern",
        "gsm": "gsm:Gsm",
        "mem": "mem:Mem",
        "gps-net": "gps_net:GpsNet",
        "sha": "sha:Sha",
        "squat": "squat:Squat",
        "penet": "penet:PeNet",
    },
)
