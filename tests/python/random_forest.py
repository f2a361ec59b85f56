"""Seeded random models of the three tree ensemble operators, and rows that meet their thresholds exactly."""

import itertools

import numpy as np
from onnx import helper, numpy_helper

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"]  # in the order of TreeEnsemble's numbers
FEATURES = 7


def numbers(random, shape, dtype=np.float32):
    """Few enough different ones that a value often equals a threshold, or is the number next to it."""
    values = (random.integers(-8, 9, shape) / 4).astype(dtype)
    nudged = np.nextafter(values, random.choice([-np.inf, np.inf], shape).astype(dtype))
    values = np.where(random.random(shape) < 0.2, nudged, values)
    return np.where(random.random(shape) < 0.03, random.choice([-np.inf, np.inf, -0.0], shape), values).astype(dtype)


def rows(count, dtype=np.float32, features=FEATURES):
    random = np.random.default_rng(count)
    if np.dtype(dtype).kind == "i":
        return random.integers(-3, 4, (count, features)).astype(dtype)
    return np.where(random.random((count, features)) < 0.1, np.nan, numbers(random, (count, features), dtype))


class Forest:
    """`votes(tree)` lists the targets of a leaf. Each tree has from `leaves[0]` to `leaves[1]` leaves, and `skew` is
    the chance that a branch has a leaf for one child."""

    def __init__(self, trees=9, leaves=(1, 20), modes=("LEQ",), votes=lambda tree: [0], **options):
        self.random = np.random.default_rng(options.get("seed", 0))
        self.modes, self.votes = modes, votes
        self.dtype = options.get("dtype", np.float32)
        self.features = np.array(options.get("features", range(FEATURES)))
        self.skew = options.get("skew", 0.2)
        self.lowest_weight = options.get("lowest_weight", -1)
        self.tracks_true = options.get("tracks_true", 0.5)
        self.trees = [self.grow(tree, self.random.integers(leaves[0], leaves[1] + 1)) for tree in range(trees)]

    def grow(self, tree, leaves):
        """The nodes, with the root first. A leaf is a dict of weights by target."""
        random, nodes, sizes = self.random, [], [leaves]
        for size in sizes:
            if size == 1:
                nodes.append({target: random.uniform(self.lowest_weight, 1) / 4 for target in self.votes(tree)})
                continue
            part = random.choice([1, size - 1]) if random.random() < self.skew else random.integers(1, size)
            mode = random.choice(self.modes)
            values = numbers(random, random.integers(1, 6) if mode == "MEMBER" else 1, self.dtype)
            test = mode, int(random.choice(self.features)), values, int(random.random() < self.tracks_true)
            nodes.append((*test, len(sizes), len(sizes) + 1))
            sizes += [part, size - part]
        return nodes

    def spell_out_sets(self):
        """Makes each test of membership a chain of tests of equality, which share their true child."""
        for tree in self.trees:
            for i, node in enumerate(tree):
                if not isinstance(node, dict) and node[0] == "MEMBER":
                    _, feature, members, tracks_true, if_true, if_false = node
                    tree[i] = (
                        "EQ",
                        feature,
                        members[:1],
                        tracks_true,
                        if_true,
                        len(tree) if members[1:].size else if_false,
                    )
                    if members[1:].size:
                        tree.append(("MEMBER", feature, members[1:], tracks_true, if_true, if_false))

    def reals(self, name, values):
        if self.dtype == np.float64:
            return {f"{name}_as_tensor": numpy_helper.from_array(np.array(values, np.float64))}
        return {name: [float(value) for value in values]}

    def by_id(self, prefix, base_values=()):
        """The attributes that TreeEnsembleClassifier and TreeEnsembleRegressor share."""
        every = [(t, i, node) for t, tree in enumerate(self.trees) for i, node in enumerate(tree)]
        tests = [("LEAF", 0, [0], 0, 0, 0) if isinstance(node, dict) else node for _, _, node in every]
        votes = [(t, i, *vote) for t, i, node in every if isinstance(node, dict) for vote in node.items()]
        modes, features, values, tracks_true, if_true, if_false = zip(*tests, strict=True)
        tree_ids, node_ids, targets, weights = zip(*votes, strict=True)
        return {
            "nodes_treeids": [t for t, _, _ in every],
            "nodes_nodeids": [i for _, i, _ in every],
            "nodes_modes": [mode if mode == "LEAF" else f"BRANCH_{mode}" for mode in modes],
            "nodes_featureids": features,
            "nodes_missing_value_tracks_true": tracks_true,
            "nodes_truenodeids": if_true,
            "nodes_falsenodeids": if_false,
            f"{prefix}_treeids": tree_ids,
            f"{prefix}_nodeids": node_ids,
            f"{prefix}_ids": targets,
            **self.reals("nodes_values", [value[0] for value in values]),
            **self.reals(f"{prefix}_weights", weights),
            **(self.reals("base_values", base_values) if len(base_values) else {}),
        }

    def by_position(self):
        """The attributes of TreeEnsemble, which needs a branch in each tree and one vote in each leaf."""
        branches, leaves, positions = [], [], {}
        for t, tree in enumerate(self.trees):
            for i, node in enumerate(tree):
                among = leaves if isinstance(node, dict) else branches
                positions[t, i] = len(among), int(among is leaves)
                among.append(next(iter(node.items())) if among is leaves else (t, *node))
        tree_ids, modes, features, values, tracks_true, if_true, if_false = zip(*branches, strict=True)
        sets = [[*members, np.nan] for mode, members in zip(modes, values, strict=True) if mode == "MEMBER"]

        def tensor(values, dtype=self.dtype):
            return numpy_helper.from_array(np.array(values, dtype))

        def children(side, ids):
            found, are_leaves = zip(*[positions[node] for node in zip(tree_ids, ids, strict=True)], strict=True)
            return {f"nodes_{side}nodeids": found, f"nodes_{side}leafs": are_leaves}

        return {
            "tree_roots": [positions[t, 0][0] for t in range(len(self.trees))],
            "nodes_modes": tensor([MODES.index(mode) for mode in modes], np.uint8),
            "nodes_featureids": features,
            "nodes_splits": tensor([value[0] for value in values]),
            "nodes_missing_value_tracks_true": tracks_true,
            "leaf_targetids": [target for target, _ in leaves],
            "leaf_weights": tensor([weight for _, weight in leaves]),
            **children("true", if_true),
            **children("false", if_false),
            **({"membership_values": tensor(list(itertools.chain(*sets)))} if sets else {}),
        }


def model_of(op, attributes, dtype=np.float32, shape=("n", FEATURES)):
    outputs = ["label", "scores"] if op == "TreeEnsembleClassifier" else ["scores"]
    graph = helper.make_graph(
        [helper.make_node(op, ["x"], outputs, domain="ai.onnx.ml", **attributes)],
        op,
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 5 if op == "TreeEnsemble" else 3)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def regressor(forest, targets=1, base_values=(), dtype=None, shape=("n", FEATURES), **attributes):
    attributes = {**forest.by_id("target", base_values), "n_targets": targets, **attributes}
    return model_of("TreeEnsembleRegressor", attributes, dtype or forest.dtype, shape)


def classifier(forest, labels, base_values=(), dtype=None, **attributes):
    kind = "classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s"
    attributes = {**forest.by_id("class", base_values), kind: labels, **attributes}
    return model_of("TreeEnsembleClassifier", attributes, dtype or forest.dtype)


def ensemble(forest, targets=1, **attributes):
    return model_of("TreeEnsemble", {**forest.by_position(), "n_targets": targets, **attributes}, forest.dtype)
