"""VTransE, MSDN, VCTree, KERN, GSM, Mem, GPS-Net, SHA, SQUAT and PE-Net against their plain forms."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree
from torch import nn

import sgg
from sgg.trainer.heads import gps_net, gsm, mem
from sgg.trainer.heads.penet import prototype_losses
from sgg.trainer.heads.vctree import Trees
from sgg.trainer.interface.components import Trace
from sgg.trainer.layers.attention import CrossAttention
from sgg.trainer.layers.relatedness import relatedness_loss
from sgg.trainer.layers.spatial import spatial_features
from tests.small import candidates, frequency, job_of
from tests.trainer.plain import close, corrected, encoded, images_of, pairs_of

pytestmark = pytest.mark.usefixtures("no_gradients")


def test_pure_vtranse_is_a_subjects_term_plus_an_objects(small):
    model, batch, found = encoded(small, head="vtranse", vtranse={"pure": True}, background=1)
    logits = dict(zip(pairs_of(found.graph), model(batch).logits, strict=True))
    i, j, k, m = max(images_of(found.graph), key=len)[:4].tolist()
    close(logits[i, j] + logits[k, m], logits[i, m] + logits[k, j])
    assert not torch.allclose(logits[i, j], logits[j, i], atol=1e-3)


def test_msdn_passes_gated_messages_both_ways_from_the_old_states(small):
    model, _, found = encoded(small, head="msdn", task="sgcls")
    head, step, pairs = model.head, model.head.step, pairs_of(found.graph)
    nodes, edges = head.node_input(found.objects).relu(), head.edge_input(found.pairs).relu()
    for _ in range(2):
        to_nodes, to_edges = torch.zeros_like(nodes), torch.zeros_like(edges)
        for (row, ends), role in product(enumerate(pairs), range(2)):
            both, degree = (
                torch.cat([nodes[ends[role]], edges[row]])[None],
                [own[role] for own in pairs].count(ends[role]),
            )
            to_nodes[ends[role]] += step.node_gates[role](both)[0] * edges[row] / degree / 2
            to_edges[row] += step.edge_gates[role](both)[0] * nodes[ends[role]] / 2
        nodes, edges = nodes + step.node_update(to_nodes, nodes), edges + step.edge_update(to_edges, edges)
    output = head(*found)
    (
        close(output.pairs, edges.relu()),
        close(output.object_logits, corrected(head.label, nodes, found.graph.object_logits)),
    )


@given(seed=st.integers(0, 10**6))
def test_vctrees_tree_is_the_maximum_spanning_tree_in_binary_form(seed):
    rng = np.random.default_rng(seed)
    scores, counts = rng.random((3, 7, 7)), rng.integers(0, 8, 3)
    scores = (scores + scores.transpose(0, 2, 1)) / 2
    trees = Trees.spanning(torch.tensor(scores), torch.arange(7) < torch.tensor(counts)[:, None])
    for own, count, order, parents, children in zip(scores, counts, *(part.tolist() for part in trees), strict=True):
        above, own = {}, own[:count, :count]
        for node, parent in enumerate(parents[1:count], 2):
            side = children[parent - 1].index(node)
            above[node] = above[parent] if side else parent
        assert sorted(order) == list(range(7)) and np.count_nonzero(children) == len(above)
        expected = (
            {frozenset(edge) for edge in np.argwhere(minimum_spanning_tree(-own).toarray()).tolist()}
            if count
            else set()
        )
        assert {frozenset([order[a - 1], order[b - 1]]) for a, b in above.items()} == expected
        assert not count or order[0] == own.mean(1).argmax()


def tree_cell(cell, row, sources):
    width = cell.width
    sources = [own or (torch.zeros(width), torch.zeros(width)) for own in sources]
    mapped = cell.from_input(row) if len(row) == cell.from_input.in_features else row
    candidate, *gates = (mapped[width:] + cell.from_states(torch.cat([state for state, _ in sources]))).split(width)
    enter, leave, highway, *forget = (gate.sigmoid() for gate in gates)
    memory = enter * candidate.tanh() + sum(gate * old for gate, (_, old) in zip(forget, sources, strict=True))
    return highway * leave * memory.tanh() + (1 - highway) * mapped[:width], memory


def test_vctrees_states_and_labels_equal_a_recursion_over_nodes(small):
    model, _, found = encoded(small, head="vctree", task="sgcls")
    head, graph, lstm, decoder = model.head, found.graph, model.head.object_context, model.head.decoder
    scores = head.scores(found.objects, graph)
    first, second = head.scores.roles(found.objects).relu().chunk(2, dim=1)
    plain = [head.scores.score(torch.cat([first[i] * second[j], first[i], second[j]])) for i, j in pairs_of(graph)]
    close(graph.at_pairs(scores), torch.cat(plain))
    trees = Trees.spanning(scores.sigmoid(), graph.filled)
    context, logits = lstm(found.objects, trees, graph), head(*found).object_logits

    def visit(image, node, from_above, decoded, label):
        if not node:
            return None
        row = graph.padded_rows[image, trees.order[image, node - 1]]
        down = tree_cell(lstm.down, found.objects[row], [from_above])
        mapped = decoder.cell.from_input(torch.cat([found.objects[row], context[row]]))
        decoded = tree_cell(decoder.cell, mapped + decoder.from_word(decoder.embedding.weight[label]), [decoded])
        close(logits[row], corrected(decoder.label, decoded[0], graph.object_logits[row]))
        below = [
            visit(image, own, down, decoded, logits[row, 1:].argmax() + 1) for own in trees.children[image, node - 1]
        ]
        up = tree_cell(lstm.up, found.objects[row], below)
        close(context[row], torch.cat([up[0], down[0]]))
        return up

    for image in range(len(graph.filled)):
        visit(image, 1, None, None, 0)


def test_relatedness_is_symmetric_and_averaged_by_image(small):
    graph = encoded(small, background=1)[2].graph
    pairs, logits = pairs_of(graph), torch.randn(len(graph.subjects))
    related = {frozenset(pair) for pair, own in zip(pairs, graph.targets.predicates, strict=True) if own}
    wanted, images = (
        torch.tensor([frozenset(pair) in related for pair in pairs]).float(),
        graph.image_of[graph.subjects],
    )
    means = [
        F.binary_cross_entropy_with_logits(logits[images == own], wanted[images == own]) for own in images.unique()
    ]
    close(relatedness_loss(logits, graph), torch.stack(means).mean())


def gated(cell, message, state):
    (w_update, w_reset, w), (u_update, u_reset) = (
        cell.from_message(message).chunk(3, -1),
        cell.gates(state).chunk(2, -1),
    )
    update, reset = (w_update + u_update).sigmoid(), (w_reset + u_reset).sigmoid()
    return (1 - update) * state + update * (w + cell.candidate(reset * state)).tanh()


def test_kern_equals_a_gated_network_on_each_pairs_own_adjacency_matrix(small):
    model, _, found = encoded(small, head="kern")
    head, cell, model.head.rows_at_once = model.head, model.head.pairs.cell, 7
    for (i, j), union, output in zip(pairs_of(found.graph), found.pairs, head(*found).pairs, strict=True):
        adjacency = torch.zeros(7, 7)
        adjacency[:2, 2:] = torch.tensor(frequency(model.setup.priors, *found.graph.labels[[i, j]].tolist()))
        states = first = torch.cat([head.end_input(found.objects[[i, j]]), head.union_input(union).expand(5, -1)])
        for _ in range(3):
            states = gated(cell, (adjacency + adjacency.T) @ states, states)
        close(output, head.output((cell.last(states) + cell.first(first)).relu().flatten()) / math.sqrt(5))


def test_kerns_objects_hear_the_others_through_the_cooccurrence_of_classes(small):
    model, _, found = encoded(small, head="kern", task="sgcls")
    network, scenes = model.head.objects, job_of(small).data.scenes
    labels, together = [scenes[image].labels.tolist() for image in range(len(scenes))], network.cooccurrence
    for a, b in product(range(1, 7), repeat=2):
        close(together[a, b], np.mean([own.count(b) > (a == b) for own in labels if a in own]))
    for rows in images_of(found.graph):
        states = first = network.input(found.objects[rows])[:, None].expand(-1, 7, -1)
        for _ in range(3):
            others = torch.stack([states[torch.arange(len(rows)) != own].sum(0) for own in range(len(rows))])
            states = gated(network.cell, torch.cat([together.T @ others, together @ others], dim=2), states)
        expected = corrected(network.label, network.cell.read(states, first) / 7, found.graph.object_logits[rows])
        close(model.head(*found).object_logits[rows], expected)


def test_kern_refuses_a_vocabulary_with_too_many_nodes(small, monkeypatch):
    monkeypatch.setattr("sgg.trainer.heads.kern.MOST_NODES", 6)
    with pytest.raises(sgg.UserError, match=r"set train\.kern\.object_graph=false"):
        job_of(small, head="kern", task="sgcls").build_system()


def test_in_gsm_an_object_that_is_nobodys_neighbour_changes_no_other_node(small):
    attention, nodes = encoded(small, head="gsm")[0].head.attention, torch.randn(4, 16)
    boxes = np.float32([[0, 0, 10, 10], [12, 0, 20, 10], [90, 90, 100, 100], [0, 12, 5, 20]])
    graph = candidates(np.array([[100, 100]]), np.array([4]), boxes).batch().layout
    assert gsm.neighbours(graph).sum(2).tolist() == [[1, 3, 3, 3]]
    for row, changed in ((2, [False, False, True, False]), (0, [True, True, False, True])):
        other = nodes + (torch.arange(4) == row)[:, None]
        assert ((attention(other, graph) - attention(nodes, graph)).abs().sum(1) > 1e-5).tolist() == changed


def test_gsms_translation_loss_is_over_related_pairs(small):
    model, _, found = encoded(small, head="gsm")
    head, graph = model.head, found.graph
    entities = torch.cat([found.objects, head.embedding(graph.labels)], dim=1)
    errors = [
        (head.object(entities[j]) - head.subject(entities[i]) - head.predicate(pair)).square().sum()
        for (i, j), pair, predicate in zip(pairs_of(graph), found.pairs, graph.targets.predicates, strict=True)
        if predicate
    ]
    close(head(*found).losses["translation"], torch.stack(errors).mean())


def test_a_write_to_mem_stays_in_its_region_and_two_equal_writes_are_one(small):
    memory, inputs = encoded(small, head="mem")[0].head.relations, torch.randn(1, 1, 16).expand(1, 2, -1)
    regions = torch.tensor([0.26, 0.01, 0.49, 0.1]).expand(1, 2, 4)
    once, twice = (
        memory.write(memory.start, inputs, mem.coverage(regions, torch.tensor([[True, own]]))) for own in (False, True)
    )
    expected = torch.zeros(16, 16, dtype=torch.bool)
    expected[:2, 4:8] = True
    assert torch.equal((once != memory.start).any(2).view(16, 16), expected)
    close(once, twice)


def test_mems_region_is_the_grown_intersection_or_the_span_between_centres():
    first, second = torch.tensor([[0.0, 0, 10, 10]] * 2), torch.tensor([[6.0, 6, 20, 20], [20, 2, 30, 14]])
    half = 2 * math.sqrt(1.2)
    close(mem.intersection_regions(first, second), [[8 - half, 8 - half, 8 + half, 8 + half], [5, 0, 25, 14]])


def test_gps_nets_messages_are_products_with_the_attention_matrix_and_its_transpose(small):
    model, _, found = encoded(small, head="gps-net")
    layer, objects, output = model.head.messages, found.objects, model.head(*found)
    scores = torch.full((len(objects), len(objects)), -math.inf)
    for row, ((i, j), pair) in enumerate(zip(pairs_of(found.graph), found.pairs, strict=True)):
        scores[i, j] = layer.score(layer.subject(objects[i]) * layer.object(objects[j]) * pair)[0]
        prior = torch.tensor(frequency(model.setup.priors, *found.graph.labels[[i, j]].tolist()))
        close(output.offsets[row], model.head.gate(pair).sigmoid() * prior.log_softmax(0))
    attention, values = scores.softmax(1).nan_to_num(), layer.value(objects).relu()
    close(layer(*found), (objects + layer.transform(torch.cat([attention @ values, attention.T @ values], 1))).relu())


def test_gps_nets_loss_focuses_by_each_nodes_share_of_the_related_pairs(small):
    exponents = gps_net.focusing(torch.linspace(0, 1, 101))
    assert exponents[0] == 2 and exponents[-1] == 0 and (exponents.diff() <= 0).all()
    job = job_of(small, head="gps-net", task="sgcls")
    system = job.build_system().eval()
    output = system.model(job.loader.training_batch(job.schedule, 5))
    graph, terms = output.graph, []
    related = {frozenset(pair) for pair, own in zip(pairs_of(graph), graph.targets.predicates, strict=True) if own}
    for rows in images_of(graph):
        own = [pair for pair in related if pair <= set(rows.tolist())]
        for row in rows.tolist():
            share, right = (
                np.mean([row in pair for pair in own]),
                output.object_logits[row].softmax(0)[graph.targets.labels[row]],
            )
            terms.append(
                -((1 - right) ** (min(2, -((1 - share) ** 5) * math.log(share)) if share else 2)) * right.log()
            )
    close(system.criterion(output)["object"], torch.stack(terms).mean())


def torch_attention(projection, bias, merge, heads):
    attention = nn.MultiheadAttention(16, heads)
    attention.in_proj_weight.data, attention.in_proj_bias.data, attention.out_proj = projection, bias, merge
    return attention


def test_a_hybrid_layer_sums_a_block_on_each_stream_and_one_across(small):
    model, _, found = encoded(small, head="sha", sha={"norm_first": False})
    layer, streams = model.head.object_context.layers[0], (found.objects, torch.randn_like(found.objects))

    def block(own, rows, keys):
        attention = torch_attention(own.project.weight, own.project.bias, own.merge, 8)
        rows = own.attention_norm(rows + attention(rows, keys, keys)[0])
        return own.feed_forward_norm(rows + own.feed_forward(rows))

    new_visual, new_text = layer(*streams, found.graph)
    for rows in images_of(found.graph):
        visual, text = (own[rows] for own in streams)
        close(new_visual[rows], block(layer.visual, visual, visual) + block(layer.visual_from_text, visual, text))
        close(new_text[rows], block(layer.text, text, text) + block(layer.text_from_visual, text, visual))


def test_cross_attention_equals_torchs_on_the_keys_that_are_there():
    layer, rows, keys = CrossAttention(16, 4), torch.randn(2, 3, 16), torch.randn(2, 5, 16)
    weight, bias = (
        torch.cat([getattr(own, name) for own in (layer.query, layer.key_value)]) for name in ("weight", "bias")
    )
    found = layer(rows, keys, torch.arange(5) < torch.tensor([[2], [0]]))
    close(found[0], torch_attention(weight, bias, layer.merge, 4)(rows[0], keys[0, :2], keys[0, :2])[0])
    close(found[1], layer.merge.bias.expand(3, -1))


@pytest.mark.parametrize("most", [3, 64])
def test_squat_changes_only_each_images_best_edges(small, most):
    model, _, found = encoded(small, head="squat", squat={"rho": 0.35, "most_edges": most, "warmup": 0})
    changed, scores = (model.head(*found).pairs != found.pairs).any(1), model.head.scorers[0](found.pairs, found.graph)
    for own, ranked in zip(
        *(rows.tensor_split(found.graph.pair_offsets[1:-1]) for rows in (changed, scores)), strict=True
    ):
        count = min(most, max(1, int(0.35 * len(own))))
        assert own.nonzero()[:, 0].tolist() == sorted(ranked.topk(count).indices.tolist())


@pytest.mark.parametrize("share", [0.5, 1])
def test_squats_scorers_matter_only_while_they_leave_edges_out(small, share):
    model, _, found = encoded(small, head="squat", squat={"rho": share, "beta": share, "warmup": 0})
    before = model.head(*found).pairs
    for scorer in model.head.scorers:
        scorer.output[-1].weight *= -1
    assert torch.allclose(model.head(*found).pairs, before, atol=1e-4) == (share == 1)


def test_penets_losses_equal_their_forms_with_explicit_differences(small):
    targets = encoded(small, background=1)[2].graph.targets
    relations, prototypes = torch.randn(len(targets.weights), 6), torch.randn(13, 6)
    losses = prototype_losses(relations, prototypes, targets, 7, 1)
    nearest = [sorted((own - prototypes).square().sum(1).tolist())[1] for own in prototypes]
    close(losses["apart"], np.mean([max(0, 7 - own) for own in nearest]))
    hinges = []
    for relation, true in zip(relations, targets.predicates, strict=True):
        distances = (relation - prototypes).square().sum(1).tolist()
        hinges.append(max(0, 1 + distances.pop(true) - np.mean(sorted(distances)[:10])))
    close(losses["near"], np.mean(hinges))
    close(prototype_losses(relations, 3 * torch.eye(6), targets, 7, 1)["similar"], 1 / 6)


@pytest.mark.parametrize("react", [False, True])
def test_penet_classifies_the_gated_fusion_of_its_entities_by_cosines(small, react):
    model, batch, found = encoded(small, head="penet", penet={"react": react})
    head, logits = model.head, model(batch).logits
    prototypes = head.project(head.prototype(head.predicates.weight))
    for row, ends in enumerate(pairs_of(found.graph)):
        first, second = (
            entity(
                head.classes(found.graph.labels[[end]]),
                head.to_semantic(head.roles(found.objects[[end]]).chunk(2, 1)[role]),
            )
            for role, (entity, end) in enumerate(zip((head.subject, head.object), ends, strict=True))
        )
        both = (first + second).relu() - (first - second) ** 2
        both = (head.join.subject(first) + head.join.object(second)).relu() if react else both
        union = head.to_semantic(head.union(found.pairs[[row]]))
        relation = head.project(head.refine(both - head.gate(torch.cat([both, union], 1)).sigmoid() * union))
        close(logits[row], head.log_scale.exp() * F.cosine_similarity(relation, prototypes))
    head.classify_pairs(found.pairs, replace(found.graph, targets=None), trace := Trace())
    assert not trace.losses


def test_squats_layer_attends_from_the_selected_edges_and_the_nodes_to_their_own_keys(small):
    settings = {"layers": 1, "rho": 0.5, "beta": 0.3, "warmup": 0}
    model, _, found = encoded(small, head="squat", squat=settings, task="sgcls")
    head, graph, output = model.head, found.graph, model.head(*found)
    scores = [scorer(found.pairs, graph) for scorer in head.scorers]

    def attend(layer, rows, keys):
        return layer(rows[None], keys[None], torch.ones(1, len(keys), dtype=torch.bool))[0]

    def update(half, rows, edges, nodes):
        rows = half.norms[1](rows + attend(half.to_edges, rows, edges) + attend(half.to_nodes, rows, nodes))
        return half.norms[2](rows + half.feed_forward(rows))

    for image, members in enumerate(images_of(graph)):
        own = torch.arange(*graph.pair_offsets[image : image + 2])
        queries, for_edges, for_nodes = (
            own[score[own].topk(max(1, int(share * len(own)))).indices]
            for score, share in zip(scores, (0.5, 0.3, 0.3), strict=True)
        )
        (on_edges,), (on_nodes,), edges, nodes = (
            head.edge_layers,
            head.node_layers,
            found.pairs.clone(),
            found.objects[members],
        )
        edges[queries] = on_edges.norms[0](edges[queries] + attend(on_edges.among, edges[queries], edges[queries]))
        nodes = on_nodes.norms[0](nodes + attend(on_nodes.among, nodes, nodes))
        close(output.pairs[queries], update(on_edges, edges[queries], edges[for_edges], nodes))
        expected = corrected(head.label, update(on_nodes, nodes, edges[for_nodes], nodes), graph.object_logits[members])
        close(output.object_logits[members], expected)


def test_vtranse_gates_the_translation_and_gps_net_fuses_subject_object_and_union(small):
    model, _, found = encoded(small, head="vtranse")
    head, graph, (subjects, objects) = model.head, found.graph, torch.tensor(pairs_of(found.graph)).T
    hidden, spatial = (
        head.hidden(found.objects).relu(),
        spatial_features(graph.boxes[subjects], graph.boxes[objects], graph.sizes[subjects]),
    )
    translation = head.subject(hidden[subjects]) - head.object(hidden[objects])
    close(head(*found).pairs, torch.cat([translation * head.spatial(spatial), found.pairs], dim=1))

    def fused(first, second):
        return (first + second).relu() - (first - second) ** 2

    head = encoded(small, head="gps-net")[0].head
    nodes = head.messages(*found)
    both = head.norm(fused(head.subject(nodes[subjects]), head.object(nodes[objects])))
    close(head(*found).pairs, fused(head.both(both), head.union(found.pairs)))


def test_kern_routes_by_the_annotated_labels_in_training_alone(small):
    model, _, (objects, pairs, graph) = encoded(small, head="kern", task="sgcls", kern={"object_graph": False})
    annotated = replace(graph, labels=graph.targets.labels, targets=None)
    close(model.head(objects, pairs, graph).pairs, model.head(objects, pairs, annotated).pairs)
    assert not torch.allclose(*(model.head(objects, pairs, own).pairs for own in (graph, replace(graph, targets=None))))


def test_mem_reads_the_mean_of_its_convolved_map_over_a_region(small):
    memory, cells = encoded(small, head="mem")[0].head.objects, torch.randn(1, 16, 16, 16)
    first, second, third = memory.convolutions
    maps = first(cells.permute(0, 3, 1, 2)).relu()
    expected = (maps + third(second(maps).relu())).relu()[0, :, :2, 4:8].mean((1, 2))
    covered = mem.coverage(torch.tensor([[[0.26, 0.01, 0.49, 0.1]]]), torch.tensor([[True]]))
    close(memory.read(cells.flatten(1, 2), covered)[0, 0], expected)
