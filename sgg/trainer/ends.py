"""A linear layer on the two ends of each pair, computed once for each object."""

from torch import Tensor, nn

from sgg.trainer.graph import Layout


class EndsLinear(nn.Module):
    """W [subject; object] + b, as W1 subject + W2 object + b."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.subject = nn.Linear(inputs, outputs)
        self.object = nn.Linear(inputs, outputs, bias=False)

    def forward(self, rows: Tensor, graph: Layout, object_rows: Tensor | None = None) -> Tensor:
        """[objects, inputs] to [pairs, outputs]. `object_rows` serve the object's role, where that has its own."""
        as_object = self.object(rows if object_rows is None else object_rows)
        return graph.at_subjects(self.subject(rows)).add_(graph.at_objects(as_object))
