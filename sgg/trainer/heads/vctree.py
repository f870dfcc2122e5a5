"""Tang et al. 2019, "Learning to Compose Dynamic Tree Structures for Visual Contexts", with supervised trees."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg.settings.sections import Dropout, Section
from sgg.trainer.interface.components import Head, HeadOutput
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.linear import LabelLinear, Linear, PairLinear
from sgg.trainer.layers.relatedness import relatedness_loss


class Trees(NamedTuple):
    """A binary tree over each image's objects. Its nodes count from 1, in the order in which they joined; 0 is none.

    A node's parent comes before it, so one pass in that order goes down the tree, and one in reverse goes up.
    """

    order: Tensor
    """[images, n]: each node's place in `graph.by_image`."""
    parents: Tensor
    """[images, n]."""
    children: Tensor
    """[images, n, 2]: the first child in the spanning tree, and the next sibling."""

    @classmethod
    def spanning(cls, scores: Tensor, filled: Tensor) -> "Trees":
        """The maximum spanning trees (Prim) of [images, n, n] scores from 0 to 1, rooted at the best row."""
        images, count = torch.arange(scores.shape[0], device=scores.device), scores.shape[1]
        best = (scores * filled[:, None]).sum(2).masked_fill(~filled, -1)
        joins, outside = torch.zeros_like(filled, dtype=torch.long), torch.ones_like(filled)
        last_child, children = joins.new_zeros(len(images), count + 1), joins.new_zeros(len(images), count + 1, 2)
        order, parents = [], []
        for node in range(1, count + 1):
            place = best.masked_fill(~outside, -2).argmax(1)
            above = joins[images, place]  # 0 for the root and for padding
            sibling = last_child[images, above] * (above > 0)
            parent = torch.where(sibling > 0, sibling, above)
            number = torch.full_like(parent, node)
            children[images, parent, sibling.sign()] = last_child[images, above] = number
            outside[images, place] = number < 0
            offered = scores[images, place]
            better = filled & ((offered > best) | (node == 1))
            best, joins = torch.where(better, offered, best), torch.where(better, node, joins)
            order.append(place)
            parents.append(parent)
        return cls(torch.stack(order, 1), torch.stack(parents, 1), children[:, 1:])

    def arranged(self, rows: Tensor, graph: Graph) -> Tensor:
        """[objects, ...] to [images, n, ...] in the trees' order."""
        return rows.index_select(0, graph.padded_rows.gather(1, self.order).flatten()).unflatten(0, self.order.shape)

    def packed(self, rows: Tensor, graph: Graph) -> Tensor:
        """The inverse, of [images, n, width]."""
        return graph.packed(rows.take_along_dim(self.order.argsort(1)[..., None], 1))


class TreeCell(nn.Module):
    """A highway LSTM cell with a forget gate for each of the nodes that it hears from."""

    def __init__(self, inputs: int, width: int, sources: int) -> None:
        super().__init__()
        self.width, self.sources = width, sources
        self.from_input = Linear(inputs, (5 + sources) * width)
        self.from_states = Linear(sources * width, (4 + sources) * width, bias=False)
        self.from_input.bias.data[-sources * width :] = 1

    def forward(self, mapped: Tensor, sources: Tensor) -> Tensor:
        """[images, ...] after `from_input` and [images, sources, 2 * width] to [images, 2 * width]: state and cell."""
        states, cells = sources.chunk(2, dim=2)
        path, blocks = mapped.split([self.width, mapped.shape[1] - self.width], dim=1)
        blocks = (blocks + self.from_states(states.flatten(1))).float().unflatten(1, (-1, self.width))
        candidate, gates = blocks.split([1, 3 + self.sources], dim=1)
        input_gate, output_gate, highway, forget_gates = gates.sigmoid().split([1, 1, 1, self.sources], dim=1)
        cell = input_gate * candidate.tanh() + (forget_gates * cells).sum(1, keepdim=True)
        return torch.cat([torch.lerp(path.float()[:, None], output_gate * cell.tanh(), highway), cell], dim=2)[:, 0]

    def along(self, rows: Tensor, sources: Tensor) -> Tensor:
        """[images, n, inputs] to [images, n, width]. [images, n, sources] are earlier nodes, from 1."""
        known = torch.zeros(rows.shape[0], 1, 2 * self.width, device=rows.device)
        for mapped, own in zip(self.from_input(rows).unbind(1), sources.unbind(1), strict=True):
            known = torch.cat([known, self(mapped, known.take_along_dim(own[..., None], 1))[:, None]], dim=1)
        return known[:, 1:, : self.width]


class BiTreeLstm(nn.Module):
    """[objects, inputs] to [objects, width]: half from the leaves up, half from the root down."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.up, self.down = TreeCell(inputs, width // 2, 2), TreeCell(inputs, width // 2, 1)

    def forward(self, rows: Tensor, trees: Trees, graph: Graph) -> Tensor:
        rows = trees.arranged(rows, graph)
        from_the_end = (rows.shape[1] + 1 - trees.children) * (trees.children > 0)
        up = self.up.along(rows.flip(1), from_the_end.flip(1)).flip(1)
        return trees.packed(torch.cat([up, self.down.along(rows, trees.parents[..., None])], dim=2), graph)


class TreeDecoder(nn.Module):
    """Labels from the root down. A node is told its parent's: a drawn one in training, else the best."""

    def __init__(self, setup: Setup, dropout: float) -> None:
        super().__init__()
        self.cell, self.embedding = TreeCell(2 * setup.width, setup.width, 1), setup.label_table()
        self.from_word = Linear(self.embedding.embedding_dim, self.cell.from_input.out_features, bias=False)
        self.dropout, self.label = nn.Dropout(dropout), LabelLinear(setup.width, setup.classes)

    def forward(self, rows: Tensor, trees: Trees, graph: Graph) -> Tensor:
        """[objects, 2 * width] to logits."""
        assert graph.object_logits is not None
        inputs, before = (trees.arranged(own, graph) for own in (self.cell.from_input(rows), graph.object_logits))
        from_label, width = self.from_word(self.embedding.weight), self.cell.width
        known = torch.zeros(inputs.shape[0], 1, 2 * width, device=rows.device)
        mask = F.pad(self.dropout(torch.ones_like(known[:, 0, :width])), (0, width), value=1)  # one for the whole tree
        labels, logits = torch.zeros_like(trees.parents[:, :1]), []
        for mapped, prior, parent in zip(inputs.unbind(1), before.unbind(1), trees.parents.split(1, 1), strict=True):
            mapped = mapped + from_label.index_select(0, labels.gather(1, parent)[:, 0])
            state = self.cell(mapped, known.take_along_dim(parent[..., None], 1)) * mask
            logits.append(self.label(state[:, :width], prior))
            scores = logits[-1][:, 1:].detach().float()
            if self.training:
                scores = scores - torch.empty_like(scores).exponential_().log()  # Gumbel noise
            known = torch.cat([known, state[:, None]], dim=1)
            labels = torch.cat([labels, scores.argmax(1, keepdim=True) + 1], dim=1)
        return trees.packed(torch.stack(logits, 1), graph)


class PairScores(nn.Module):
    """[objects, width] to [images, n, n] logits of being related: a linear map of [a * b; a; b]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.roles, self.score = Linear(width, 2 * width), Linear(3 * width, 1)

    def forward(self, objects: Tensor, graph: Graph) -> Tensor:
        first, second = graph.by_image(self.roles(objects.detach()).relu()).chunk(2, dim=2)
        of_both, of_first, of_second = self.score.weight[0].chunk(3)
        scores = (first * of_both + of_second) @ second.mT + (first @ of_first)[..., None]
        return scores.float() + self.score.bias


class VcTree(Head):
    class Settings(Section):
        """VCTree: tree LSTMs over a tree that joins the objects which look related."""

        dropout: Dropout = 0.2
        """Dropout on the label decoder's state."""

    allows_padding = True
    background = 1 / 3

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        width = setup.width
        self.scores, self.object_context = PairScores(width), BiTreeLstm(width, width)
        self.decoder = TreeDecoder(setup, settings.dropout) if setup.learns_labels else None
        self.embedding = setup.label_table()
        self.edge_context = BiTreeLstm(2 * width + self.embedding.embedding_dim, width)
        self.roles = nn.Sequential(nn.LayerNorm(width), Linear(width, 2 * width), nn.ReLU())
        self.subject_object = PairLinear(width, width)

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        scores = self.scores(graph.factual[0] if graph.factual else objects, graph)
        losses = {} if graph.targets is None else {"related": relatedness_loss(graph.at_pairs(scores), graph)}
        trees = Trees.spanning(scores.detach().sigmoid(), graph.filled)
        context = torch.cat([objects, self.object_context(objects, trees, graph)], dim=1)
        logits = self.decoder(context, trees, graph) if self.decoder else None
        labels = graph.labels if logits is None else graph.decide(logits)
        edges = self.edge_context(torch.cat([context, self.embedding(labels)], dim=1), trees, graph)
        as_subject, as_object = self.roles(edges).chunk(2, dim=1)
        return HeadOutput(self.subject_object(as_subject, graph, as_object) * pairs, losses, logits, labels)
