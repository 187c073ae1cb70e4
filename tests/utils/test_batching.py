import jax
import numpy as np
import pytest

from jaxhmt._utils.batching import balance_batch_size, map_in_batches
from tests.cases import assert_close, count_primitives


def make_items(item_count):
    rows = np.arange(2 * item_count, dtype=np.float32).reshape(item_count, 2)
    return {"rows": rows, "offsets": 100 * rows[:, 0]}


def transform_items(items):
    return items["rows"].sum(1) + items["offsets"], 2 * items["rows"]


@pytest.mark.parametrize(
    ("item_count", "batch_size", "call_count"), [(7, 3, 3), (6, 3, 2), (2, 5, 1), (1, 1, 1)]
)
def test_every_batch_has_one_size_and_the_results_keep_their_order(item_count, batch_size, call_count):
    items, batch_sizes = make_items(item_count), []

    def record_and_transform(batch):
        batch_sizes.append(len(batch["rows"]))
        return transform_items(batch)

    results = map_in_batches(record_and_transform, items, batch_size)
    assert_close(results, transform_items(items), 0)
    assert batch_sizes == [batch_size] * call_count


def test_results_of_a_jitted_function_are_concatenated_on_the_host():
    results = map_in_batches(jax.jit(transform_items), make_items(7), 3)
    assert_close(results, transform_items(make_items(7)), 0)
    assert all(isinstance(result, np.ndarray) for result in results)


@pytest.mark.parametrize(("batch_size", "scan_count"), [(3, 1), (8, 0)])
def test_traced_items_are_mapped_in_one_scan(batch_size, scan_count):
    items = make_items(7)
    mapped = jax.jit(lambda items: map_in_batches(transform_items, items, batch_size))
    assert_close(mapped(items), transform_items(items), 0)
    assert count_primitives(mapped.trace(items).jaxpr.jaxpr)["scan"] == scan_count


def test_gradient_in_an_operand_ignores_the_repeated_items():
    items = np.arange(1, 8, dtype=np.float32)

    def sum_products(factor):
        return map_in_batches(lambda batch: factor * batch, items, 3, factor).sum()

    assert jax.jit(jax.grad(sum_products))(2.0) == 28
    assert count_primitives(jax.make_jaxpr(sum_products)(2.0).jaxpr)["scan"] == 1


def test_balanced_batch_size_is_the_smallest_with_the_fewest_batches():
    for item_count in range(1, 30):
        for max_batch_size in range(32):
            sizes = range(1, max(max_batch_size, 1) + 1)
            expected = min((len(range(0, item_count, size)), size) for size in sizes)[1]
            assert balance_batch_size(item_count, max_batch_size) == expected
