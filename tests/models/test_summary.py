import jax

import jaxhmt as hmt
from tests import cases


def test_tree_prints_a_row_for_each_level():
    params = hmt.tree_params([0.5, 0.5], [[[0.9, 0.1], [0.25, 0.75]]], [[1, 160], [0.5, 4]])
    assert str(params).splitlines() == [
        "Params(tree, 2 levels, tying='scale', Gaussian)",
        "level  variances  P(same as parent)",
        "    0      1 160",
        "    1    0.5   4          0.90 0.75",
    ]


def test_repr_handles_traced_stacked_and_non_array_leaves():
    params, traced_reprs = cases.make_tree_params(), []
    jax.eval_shape(lambda traced: traced_reprs.append(repr(traced)), params)
    others = (
        cases.stack_trees([params] * 2),
        jax.tree.map(str, params),
        jax.tree.map(lambda _: None, params),
    )
    for text in (*traced_reprs, *map(repr, others)):
        assert text.startswith("Params(tree, 3 levels")
        assert "\n" not in text
