"""Detectron2's trainer, fed from the prepared scenes."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.data import build_detection_train_loader
from detectron2.data.samplers import TrainingSampler
from detectron2.engine import AMPTrainer, SimpleTrainer, hooks
from detectron2.solver import build_lr_scheduler, build_optimizer

from sgg.console import progress
from sgg.datasets.prepared import Prepared
from sgg.errors import UserError, first_line
from sgg.pipeline.rcnn.samples import Mapper, readable


def train(model: Any, cfg: CfgNode, prepared: Prepared) -> None:
    images = prepared.scenes.images("train")
    images = images[prepared.scenes.box_counts[images] > 0]
    if not len(images):
        raise UserError("the training split has no boxes to fit a detector to; check data.source")
    on_gpu = model.device.type == "cuda"
    loader = build_detection_train_loader(
        dataset=images.tolist(),
        mapper=Mapper(cfg, prepared, training=True),
        sampler=TrainingSampler(len(images), seed=cfg.SEED),
        total_batch_size=cfg.SOLVER.IMS_PER_BATCH,
        aspect_ratio_grouping=cfg.DATALOADER.ASPECT_RATIO_GROUPING,
        num_workers=cfg.DATALOADER.NUM_WORKERS if on_gpu else 0,  # on a CPU they would compete with the model
    )
    optimizer = build_optimizer(cfg, model)
    kind = AMPTrainer if on_gpu and cfg.SOLVER.AMP.ENABLED else SimpleTrainer
    trainer = kind(model, map(readable, loader), optimizer)
    with progress("Fitting the detector", cfg.SOLVER.MAX_ITER, "steps") as advance:
        schedule = hooks.LRScheduler(optimizer, build_lr_scheduler(cfg, optimizer))
        trainer.register_hooks([schedule, hooks.CallbackHook(after_step=lambda _: advance(1))])
        try:
            trainer.train(0, cfg.SOLVER.MAX_ITER)
        except FloatingPointError as error:
            where = f"at step {trainer.iter + 1} ({first_line(error)})"
            raise UserError(f"the detector diverged {where}; lower detector.learning_rate") from None
        except NotImplementedError as error:  # deformable convolutions on a CPU
            raise UserError(f"this detector cannot train on {model.device}: {first_line(error)}") from None
