"""Each module and each factored computation against its plain form, written out for one pair or image at a time."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sgg.structures import boxes
from sgg.trainer.heads.bgnn import confidence_loss
from sgg.trainer.interface.components import Trace
from sgg.trainer.layers.linear import PairLinear
from sgg.trainer.layers.spatial import box_encoding, spatial_features
from tests.small import job_of, joint
from tests.trainer.plain import close, corrected, encoded, images_of, joined, pairs_of

pytestmark = pytest.mark.usefixtures("no_gradients")


def test_cached_features_are_standardised_by_the_training_split(small):
    job = job_of(small)
    [batch] = job.loader.unlabelled(job.schedule.images, 64)
    for name in ("roi", "scenes"):
        spread, mean = torch.std_mean(job.build_system().eval().model.features(batch, name), 0, correction=0)
        close(mean, torch.zeros_like(mean)), close(spread, torch.ones_like(spread))


def test_a_linear_layer_on_both_ends_equals_one_on_their_concatenation(small):
    _, _, found = encoded(small)
    layer, rows = PairLinear(16, 5), found.objects
    plain = [
        F.linear(torch.cat([rows[i], rows[j]]), joined(layer), layer.subject.bias) for i, j in pairs_of(found.graph)
    ]
    close(layer(rows, found.graph), torch.stack(plain))


@pytest.mark.parametrize("modules", [[], ["lam"]])
def test_each_pair_gets_its_own_union_gated_channel_by_channel(small, modules):
    model, batch, found = encoded(small, modules=modules)
    graph, encoder = found.graph, model.encoder
    gates = model.gate(graph, Trace()) if modules else torch.ones(len(found.pairs), 6)
    for pair, (i, j) in enumerate(pairs_of(graph)):
        cells = model.features(batch, "unions")[batch.union_of[pair]].view(2, 2, 6) * gates[pair]  # Eq. 5
        ends = encoder.subject_object.subject(found.objects[i]) + encoder.subject_object.object(found.objects[j])
        place = encoder.spatial(spatial_features(graph.boxes[[i]], graph.boxes[[j]], graph.sizes[[i]]))[0]
        close(
            found.pairs[pair],
            ((5 * encoder.union_gate.exponent).exp() * encoder.union(cells.flatten()) + ends + place).relu(),
        )


@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
def test_lam_equals_convolutions_on_the_pooled_outer_product(small, activation):
    model, _, found = encoded(small, modules=["lam"], lam={"activation": activation, "width": 7})
    [lam], graph = model.added, found.graph
    gates = lam.gate(graph, Trace())
    for pair, (i, j) in enumerate(pairs_of(graph)):
        matrix = torch.outer(
            lam.subject_embedding(graph.labels[i]), lam.object_embedding(graph.labels[j])
        )  # Eq. 2 and 3
        pooled = F.avg_pool2d(matrix[None, None], 4) * 4
        first = F.conv2d(pooled, lam.first.weight.view(7, 1, 3, 3))
        first = lam.first_norm(first.permute(0, 2, 3, 1).flatten(1)).relu().view(1, 3, 3, 7).permute(0, 3, 1, 2)
        second = F.conv2d(first, lam.second.weight.view(6, 3, 3, 7).permute(0, 3, 1, 2), lam.second.bias)
        gate = second.flatten() / math.sqrt(63)  # Eq. 4
        close(gates[pair], (1 + gate).relu() if activation == "relu" else 2 * gate.sigmoid())


@pytest.mark.parametrize("norm_first", [True, False])
def test_lcm_equals_torchs_own_encoder_on_each_image(small, norm_first):
    model, _, found = encoded(small, modules=["lcm"], lcm={"norm_first": norm_first})
    [lcm], graph = model.added, found.graph
    added = lcm.refine_objects(torch.zeros_like(found.objects), graph, Trace())
    for rows in images_of(graph):
        place = lcm.box(box_encoding(graph.boxes[rows], graph.sizes[rows]))
        tokens = lcm.token(torch.cat([lcm.embedding(graph.labels[rows]), place], dim=1))  # Eq. 6 and 7
        close(added[rows], lcm.project(torchs_encoder(lcm.context, tokens, norm_first)))  # Eq. 8 to 11


def torchs_encoder(context, tokens, norm_first=True):
    for own in context.layers:
        layer = nn.TransformerEncoderLayer(16, 8, 64, norm_first=norm_first).eval()
        layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = own.project.weight, own.project.bias
        layer.self_attn.out_proj, layer.norm1, layer.norm2 = own.merge, own.attention_norm, own.feed_forward_norm
        layer.linear1, _, layer.linear2 = own.feed_forward
        tokens = layer(tokens)
    return context.norm(tokens)


def test_the_transformer_head_gates_each_pair_by_the_context_of_its_objects_and_their_labels(small):
    model, _, found = encoded(small, head="transformer", task="sgcls")
    head, graph, edges = model.head, found.graph, torch.zeros_like(found.objects)
    output = head(*found)
    for rows in images_of(graph):
        context = torchs_encoder(head.object_context, found.objects[rows])
        close(output.object_logits[rows], logits := corrected(head.label, context, graph.object_logits[rows]))
        words = head.embedding(logits[:, 1:].argmax(1) + 1)
        edges[rows] = torchs_encoder(
            head.edge_context, head.edge_input(torch.cat([found.objects[rows], context, words], 1))
        )
    for pair, (i, j) in enumerate(pairs_of(graph)):
        gate, direct = (
            F.linear(torch.cat([edges[i], edges[j]]), joined(own), own.subject.bias)
            for own in (head.gated, head.direct)
        )
        close(output.pairs[pair], gate * found.pairs[pair] + direct)


def test_eem_follows_its_equations(small):
    model, _, found = encoded(small, modules=["eem"], eem={"mu": 0.6})
    [eem], graph, trace, errors = model.added, found.graph, Trace(), []
    offsets, numbers = eem.offset(graph, trace), box_encoding(graph.boxes, graph.sizes)
    for pair, (i, j) in enumerate(pairs_of(graph)):
        overlap = boxes.pairwise_iou(graph.boxes[[i]].numpy(), graph.boxes[[j]].numpy()).item()
        more = torch.tensor([overlap, math.dist(numbers[i, 2:4], numbers[j, 2:4])])
        subject, object_ = eem.subject_embedding(graph.labels[i]), eem.object_embedding(graph.labels[j])
        parts = [eem.subject(subject), eem.object(object_), eem.position(torch.cat([numbers[i], numbers[j], more]))]
        weight = torch.cat([joined(eem.subject_object), eem.from_position.weight], dim=1)
        hidden = F.leaky_relu(F.linear(torch.cat(parts).relu(), weight, eem.subject_object.subject.bias), 0.2)
        close(offsets[pair], F.leaky_relu(eem.estimate(hidden), 0.2))  # Eq. 12 and 13
        label = joint(model.setup.priors, graph.labels[i], graph.labels[j])  # Eq. 15
        if predicate := int(graph.targets.predicates[pair]):
            label = 0.6 * label + 0.4 * np.eye(5)[predicate]  # Eq. 16
        errors.append(np.mean((offsets[pair].numpy() - label) ** 2))  # Eq. 17
    close(trace.losses["experience"], np.average(errors, weights=graph.targets.weights))


def test_the_offset_of_eem_is_added_to_the_logits(small):
    model, batch, found = encoded(small, modules=["eem"])
    whole, offset = model(batch).logits, model.added[0].offset(found.graph, Trace())
    model.relation_modules.clear()
    close(whole, model(batch).logits + offset)  # Eq. 14


@pytest.mark.parametrize(("debias", "mu"), [([], 0.7), (["bls"], 0.3), (["tde"], 0.3)])
def test_mu_follows_the_debiasing_only_when_it_is_null(small, debias, mu):
    assert job_of(small, modules=["eem"], debias=debias, eem={"mu": None}).build_system().model.added[0].mu == mu
    assert job_of(small, modules=["eem"], debias=debias).build_system().model.added[0].mu == 0.7


def test_the_scene_module_follows_its_equations(small):
    model, _, found = encoded(small, modules=["scene"])
    [module], graph, trace, losses = model.added, found.graph, Trace(), []
    refined = module.refine_objects(found.objects, graph, trace)
    weights = model.setup.priors.class_counts[1:] ** -0.5
    for image, rows in enumerate(images_of(graph)):
        scene = module.scene(graph.scenes[image])
        for row in rows:
            close(
                refined[row],
                found.objects[row] + max(0, module.attention.affinity((found.objects[row] + scene) / 4)) * scene,
            )
        chances, present = module.classifier(scene).sigmoid().numpy(), np.isin(range(1, 7), graph.labels[rows])
        losses.append(weights / weights.mean() * -np.log(np.where(present, chances, 1 - chances)))  # Eq. 2
    close(trace.losses["scene"], np.mean(losses))


def test_the_default_head_is_one_hidden_layer_on_each_pair(small):
    model, batch, found = encoded(small)
    hidden = F.linear(found.pairs, model.head.hidden.weight, model.head.hidden.bias).relu()
    assert hidden.shape[1] == 32
    close(model(batch).logits, F.linear(hidden, model.classifier.weight, model.classifier.bias))


def test_the_product_head_follows_its_equation(small):
    model, _, found = encoded(small, head="product")
    head, graph = model.head, found.graph
    vectors = head(found.objects, found.pairs, graph).pairs
    for pair, (i, j) in enumerate(pairs_of(graph)):
        (x1, y1, x2, y2), (left, top, right, bottom) = graph.boxes[i].tolist(), graph.boxes[j].tolist()
        x, y, w, h = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1
        corners = np.arcsinh([(left - x) / w, (top - y) / h, (right - x) / w, (bottom - y) / h])
        spatial = torch.tensor([*corners, math.log((right - left) * (bottom - top) / (w * h))]).float()
        product = head.subject(found.objects[i]) * head.norm(found.pairs[pair]) * head.object(found.objects[j])
        close(vectors[pair], torch.cat([product.tanh(), head.spatial(spatial)]))  # Eq. 4


@pytest.mark.parametrize("modules", [["calibration", "transfer"], ["transfer"], ["calibration"]], ids="+".join)
def test_transfer_and_calibration_follow_their_equations(small, modules):
    model, _, found = encoded(small, head="imp", modules=modules, transfer={"pairs": 1000})
    graph, trace, refined = found.graph, Trace(), found.pairs
    transfer = model.relation_modules["transfer"] if "transfer" in modules else None
    if transfer:
        transfer.margin.fill_(9.0), transfer.started.fill_(1)
    for module in model.added:
        refined = module.refine_pairs(refined, graph, trace)
    coarse, margins = [], []
    for vector, result, predicate in zip(found.pairs, refined, graph.targets.predicates, strict=True):
        chances = model.added[0].coarse.linear(vector).softmax(0)  # Eq. 6
        coarse.append(-chances[predicate].log())
        expected = vector
        if transfer:
            distances = [(vector - codeword).abs().sum() for codeword in transfer.codewords]
            margins.append(sum(d if r == predicate else max(0, 9 - d) for r, d in enumerate(distances)))  # Eq. 5
            hallucinated = sum(chance * codeword for chance, codeword in zip(chances, transfer.codewords, strict=True))
            expected = (
                vector + max(0, transfer.attention.affinity((vector + hallucinated) / 4)) * hallucinated
            )  # Eq. 7 to 9
        close(result, 10 * chances[1:].max() * expected if "calibration" in modules else expected)  # Eq. 10
    close(trace.losses["coarse"], np.average(coarse, weights=graph.targets.weights))
    if transfer:
        assert len(margins) <= transfer.settings.pairs
        close(trace.losses["codeword"], np.mean(margins))


@pytest.mark.parametrize("start", ["kmeans", "means", "noise"])
def test_codewords_start_at_their_members_means(small, start):
    model, _, _ = encoded(small, head="imp", modules=["transfer"], transfer={"start": start, "warmup": 0})
    [transfer], priors = model.added, model.setup.priors
    vectors = torch.randn(len(priors.sample), 16)
    transfer.before_step(0, lambda _: vectors)
    members = priors.clusters if start == "kmeans" else priors.sample[:, 3]
    means = torch.stack([vectors[members == predicate].mean(0) for predicate in range(5)])
    assert torch.allclose(transfer.codewords, means, atol=1e-5) == (start != "noise")
    wrong = [
        (v - c).abs().sum()
        for v, p in zip(vectors, priors.sample[:, 3], strict=True)
        for r, c in enumerate(transfer.codewords)
        if r != p
    ]
    close(transfer.margin, torch.stack(wrong).median())


def _gru_cell(own):
    cell = nn.GRUCell(16, 16)
    cell.weight_ih, cell.weight_hh, cell.bias_hh = own.from_input.weight, own.from_state.weight, own.from_state.bias
    cell.bias_ih = nn.Parameter(F.pad(own.candidate_bias, (32, 0)))
    return cell


def test_imp_equals_gru_cells_on_each_pairs_own_messages(small):
    model, _, found = encoded(small, head="imp", task="sgcls")
    head, graph = model.head, found.graph
    node, edge = _gru_cell(head.node), _gru_cell(head.edge)
    nodes, edges = node(found.objects), edge(found.pairs)
    weight = torch.cat([head.node_gates.weight, head.edge_gates.weight], dim=1)
    for _ in range(3):
        to_nodes, to_edges = torch.zeros_like(nodes), torch.zeros_like(edges)
        for pair, ends in enumerate(pairs_of(graph)):
            for role, end in enumerate(ends):
                gates = F.linear(torch.cat([nodes[end], edges[pair]]), weight, head.node_gates.bias).sigmoid()
                to_edges[pair] += gates[2 * role] * nodes[end]
                to_nodes[end] += gates[2 * role + 1] * edges[pair]
        nodes, edges = node(to_nodes, nodes), edge(to_edges, edges)
    output = head(found.objects, found.pairs, graph)
    close(output.pairs, edges), close(output.object_logits, corrected(head.label, nodes, graph.object_logits))


def test_motifs_context_equals_a_bidirectional_lstm_on_each_image_from_right_to_left(small):
    model, _, found = encoded(small, head="motifs", motifs={"object_layers": 2})
    own, graph = model.head.object_context, found.graph
    lstm = nn.LSTM(16, 16, 2, bidirectional=True)
    for direction, layers in (("", own.forwards), ("_reverse", own.backwards)):
        for depth, layer in enumerate(layers):
            for name, value in layer.named_parameters():
                getattr(lstm, name.replace("l0", f"l{depth}{direction}")).copy_(value)
    context = own(found.objects, graph)
    for rows in images_of(graph):
        rows = rows[(graph.boxes[rows, 0] + graph.boxes[rows, 2]).argsort(descending=True)]
        close(context[rows], own.merge(lstm(found.objects[rows])[0]))


def test_motifs_decoder_is_a_highway_lstm_that_is_fed_the_previous_annotated_label(small):
    model, _, found = encoded(small, head="motifs", task="sgcls")
    decoder, graph, inputs = model.head.decoder, found.graph, torch.randn(len(found.objects), 32)
    logits, labels = decoder(inputs, graph)
    assert torch.equal(labels, graph.targets.labels)
    for slots, filled in zip(graph.padded_rows, graph.filled, strict=True):
        state, cell, previous = torch.zeros(16), torch.zeros(16), torch.tensor(0)
        for row in slots[filled]:
            own = decoder.from_object(inputs[row]) + decoder.from_word(decoder.embedding(previous))
            i, f, o, k, g = (own[:80] + decoder.from_state(state)).chunk(5)
            cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
            state, previous = k.sigmoid() * o.sigmoid() * cell.tanh() + (1 - k.sigmoid()) * own[80:], labels[row]
            close(logits[row], corrected(decoder.label, state, graph.object_logits[row]))


def _attended(query, keys, values):
    heads = zip(query.chunk(4), keys.chunk(4, dim=1), values.chunk(4, dim=1), strict=True)
    return torch.cat([(k @ q / 2).softmax(0) @ v.relu() for q, k, v in heads])


def test_graph_rcnn_attends_over_each_nodes_neighbours_and_updates_edges_from_their_ends(small):
    model, _, found = encoded(small, head="grcnn", task="sgcls")
    head, graph = model.head, found.graph
    nodes, edges = head.node_input(found.objects), head.edge_input(found.pairs)
    for _ in range(2):
        queries, keys, values = head.among_nodes(nodes).chunk(3, dim=1)
        messages = []
        for i in range(len(nodes)):
            others = graph.image_of == graph.image_of[i]
            message = _attended(queries[i], keys[others], values[others])
            for own, ends in ((head.to_subject, graph.subjects), (head.to_object, graph.objects)):
                message += _attended(own.query(nodes[i]), own.key(edges[ends == i]), own.value(edges[ends == i]))
            messages.append(message / 3)
        to_edges = [head.from_subject(nodes[i]).relu() + head.from_object(nodes[j]).relu() for i, j in pairs_of(graph)]
        nodes, edges = nodes + torch.stack(messages), edges + torch.stack(to_edges) / 2
    output = head(found.objects, found.pairs, graph)
    (
        close(output.pairs, edges.relu()),
        close(output.object_logits, corrected(head.label, nodes.relu(), graph.object_logits)),
    )


def test_a_bgnn_step_averages_the_confident_edges_of_each_role(small):
    model, _, found = encoded(small, head="bgnn")
    step, graph, nodes, edges = model.head.steps[0], found.graph, found.objects, found.pairs
    gamma, trusted = (torch.rand(len(edges), 1) - 0.3).relu(), (torch.rand(len(edges), 1) > 0.3).float()
    new_nodes, new_edges = step(nodes, edges, gamma, trusted, graph)

    def gate(gates, role, node, pair):
        return gates[role](torch.cat([nodes[node], edges[pair]])[None])[0]

    for pair, ends in enumerate(pairs_of(graph)):
        message = sum(gate(step.edge_gates, role, end, pair) * nodes[end] for role, end in enumerate(ends)) / 2
        close(new_edges[pair], edges[pair] + trusted[pair] * step.edge_update(message, edges[pair]))
    for node in range(len(nodes)):
        message = torch.zeros(16)
        for role in range(2):
            pairs = [pair for pair, ends in enumerate(pairs_of(graph)) if ends[role] == node and gamma[pair] > 1e-4]
            message += sum(gamma[p] * gate(step.node_gates, role, node, p) * edges[p] / len(pairs) / 2 for p in pairs)
        close(new_nodes[node], nodes[node] + step.node_update(message, nodes[node]))


def test_each_of_bgnns_rounds_starts_afresh_with_the_confidence_of_the_last(small):
    model, _, found = encoded(small, head="bgnn", bgnn={"warmup": 0, "rounds": 2})
    head, graph, edges = model.head, found.graph, found.pairs
    for confidence in head.confidences:
        gamma = (head.slope * (confidence(edges, graph)[1].sigmoid() - 0.06)).clamp(0, 1)
        nodes, edges = head.node_input(found.objects).relu(), head.edge_input(found.pairs).relu()
        for step in head.steps:
            nodes, edges = step(nodes, edges, gamma, torch.ones(()), graph)
    close(head(found.objects, found.pairs, graph).pairs, edges)


def test_bgnns_confidence_loss_at_zero_logits_is_the_value_worked_out_on_paper(small):
    targets = encoded(small, head="bgnn")[2].graph.targets
    pairs, related = len(targets.predicates), int((targets.predicates > 0).sum())
    focal = 0.2 * 0.25 * math.log(2)
    expected = (0.8 * pairs * focal + 0.2 * 4 * focal) / (related + 1)
    close(confidence_loss(torch.zeros(pairs, 4), torch.zeros(pairs, 1), targets), expected)
