"""The head, the body and the tail of the predicates' long tail."""

import numpy as np

GROUPS = ("head", "body", "tail")

_VG150 = {  # BGNN's partition (Li et al. 2021)
    name: group
    for group, names in enumerate(
        [
            "behind, has, in, near, of, on, wearing",
            "above, and, at, attached to, belonging to, carrying, for, hanging from, holding, in front of, looking at, "
            "over, parked on, riding, sitting on, standing on, under, walking on, watching, wears, with",
            "across, against, along, between, covered in, covering, eating, flying in, from, growing on, laying on, "
            "lying on, made of, mounted on, on back of, painted on, part of, playing, says, to, using, walking in",
        ]
    )
    for name in names.split(", ")
}
_ENDS = np.array([7, 28])  # of the head and the body, among 50


def predicate_groups(predicates: tuple[str, ...], train_counts: np.ndarray, annotated: np.ndarray) -> np.ndarray:
    """Each predicate's position in `GROUPS`. `annotated` are the numbers of those that occur in any split.

    VG150's predicates keep the published partition. Others are cut in its proportions, by their training counts.
    """
    groups = np.full(len(predicates), GROUPS.index("tail"), np.int8)
    names = [predicates[number] for number in annotated]
    if set(names) <= set(_VG150) and len(names) > len(_VG150) / 2:
        groups[annotated] = [_VG150[name] for name in names]
    else:
        ranked = sorted(annotated.tolist(), key=lambda number: (-train_counts[number], predicates[number]))
        groups[ranked] = np.searchsorted(_ENDS * len(ranked), np.arange(len(ranked)) * len(_VG150), side="right")
        groups[train_counts == 0] = GROUPS.index("tail")
    return groups
