"""A shaken model with one encoded batch, and ways to go through that a pair or an image at a time."""

from collections import namedtuple

import torch
import torch.nn.functional as F

from sgg.trainer.interface.components import Trace
from tests.small import job_of, shaken


def close(found, expected):
    torch.testing.assert_close(found.float(), torch.as_tensor(expected).float(), rtol=1e-4, atol=1e-4)


Encoded = namedtuple("Encoded", ["objects", "pairs", "graph"])


def encoded(small, **train):
    job = job_of(small, **train)
    model, batch = shaken(job.build_system()).eval().model, job.loader.training_batch(job.schedule, 5)
    return model, batch, Encoded(*model.encode(batch, Trace()))


def pairs_of(graph):
    return list(zip(graph.subjects.tolist(), graph.objects.tolist(), strict=True))


def images_of(graph):
    return [torch.where(graph.image_of == image)[0] for image in range(len(graph.padded_rows))]


def corrected(label, context, object_logits):
    return F.linear(context, label.weight, label.bias) + label.prior * object_logits


def joined(ends):
    return torch.cat([ends.subject.weight, ends.object.weight], dim=1)
