import collections
import os
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import optstep
from optstep import InvalidError, Optimizer, Segment, SparseRows

Layer = collections.namedtuple("Layer", ["weight", "bias"])


def make_tree(seed=0):
    draw = np.random.default_rng(seed).standard_normal
    return {"layers": [Layer(draw((3, 4)), draw(3)), Layer(draw((2, 3)), None)], "gain": draw(())}


def arrays_of(tree):
    return [tree["gain"], *(a for layer in tree["layers"] for a in layer if a is not None)]


def assert_same_trees(actual, expected):
    for a, b in zip(arrays_of(actual), arrays_of(expected), strict=True):
        assert_array_equal(a, b)


def train(optimizer, steps):
    for step in steps:
        optimizer.step(make_tree(100 + step))
    return optimizer.params


def test_the_quickstart_fits_its_line():
    line = runpy.run_path(Path(__file__).parents[3] / "examples/python/quickstart_numpy.py")["line"]
    assert_allclose([line["slope"], line["intercept"]], [2, 1], atol=1e-3)


def test_needs_no_torch():
    code = "import sys, optstep; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_gives_the_same_bits_as_c():
    params, i = np.zeros(1003, np.float32), np.arange(1003)
    optimizer = Optimizer("adamw", params, lr=0.01, beta2=0.9999, clip_norm=2)
    for step in range(1, 11):
        optimizer.step(params + (i * step % 17 - 8).astype(np.float32) / np.float32(7))
    assert params.tobytes() == Path(os.environ["OPTSTEP_REFERENCE"]).read_bytes()


def test_groups_choose_their_arrays_and_take_what_their_rule_has():
    tree, start, grads = make_tree(), make_tree(), make_tree(1)
    groups = [
        {"name": "biases", "match": "*.bias", "lr": 2},
        {"match": lambda _, array: array.ndim == 0, "rule": "lion", "weight_decay": 0},
    ]
    optimizer = Optimizer("sgd", tree, groups=groups, lr=0.5, momentum=0.9)
    optimizer.step(dict(reversed(grads.items())))
    assert_allclose(tree["gain"], start["gain"] - 0.5 * np.sign(grads["gain"]))
    for now, then, grad, lr in zip(
        *(t["layers"][0] for t in (tree, start, grads)), (0.5, 2), strict=True
    ):
        assert_allclose(now, then - lr * grad)
    assert optimizer.get("lr", "biases") == 2


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("order", "CF")
def test_a_gradient_takes_its_parameters_type_and_order(dtype, order):
    params, grad = np.zeros((2, 3), dtype, order), np.arange(6.0).reshape(2, 3)
    optimizer = Optimizer("sgd", params, lr=1, momentum=0.5)
    optimizer.step(grad)
    assert_array_equal(params.astype(float), -grad)
    assert_array_equal(optimizer.read_state()["momentum_buffer"], grad)


def test_what_cannot_be_updated_in_place_is_refused():
    frozen = np.zeros(3)
    frozen.flags.writeable = False
    for params, cause in [
        (frozen, "read-only"),
        ({"w": 1.0}, "'w'.*not an array"),
        (np.zeros(6)[::2], "not contiguous"),
        (np.zeros(3, int), "int64"),
        (np.zeros(3, ">f4"), ">f4"),
    ]:
        with pytest.raises(InvalidError, match=cause):
            Optimizer("sgd", params)


def test_a_wrong_gradient_changes_nothing():
    tree = {"a": np.ones((2, 3)), "b": np.ones(2)}
    optimizer, good = Optimizer("adam", tree), np.ones((2, 3))
    for grads, cause in [
        ({"a": good}, "'b' lacks a gradient"),
        ({"a": good, "b": None, "c": good}, "no parameter is called 'c'"),
        ({"a": good.T, "b": None}, r"shape \(2, 3\)"),
        ({"a": good * 1j, "b": None}, "real"),
        (None, "needs gradients"),
    ]:
        with pytest.raises(InvalidError, match=cause):
            optimizer.step(grads)
    with pytest.raises(optstep.NonFiniteError, match="'b'") as caught:
        optimizer.step({"a": good, "b": np.array([0, np.nan])})
    assert pickle.loads(pickle.dumps(caught.value)).status == optstep.Status.NONFINITE
    assert_array_equal(tree["a"], good)
    assert optimizer.get("step") == 0


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"a": np.ones((3, 2))}, "changed its shape"),
        ({"a": np.ones((2, 3), np.int64)}, "int64"),
        ({"a": np.ones((2, 3), order="F")}, "order in memory"),
        ({"a": read_only(np.ones((2, 3)))}, "read-only"),
        ({"a": None}, "'a' was added or removed"),
        ({"b": [np.ones(2), np.ones(2)]}, "'b.1' was added or removed"),
        ({"b": Layer(np.ones(2), None)}, "'b.0' was added or removed"),
        ({"c": np.ones(2)}, "'c' was added or removed"),
    ],
)
def test_an_edit_of_the_parameters_is_seen(edit, cause):
    tree, grads = ({"a": np.ones((2, 3)), "b": [np.ones(2), None]} for _ in range(2))
    optimizer = Optimizer("sgd", tree)
    optimizer.step(grads)
    tree |= edit
    with pytest.raises(InvalidError, match=cause):
        optimizer.step(grads)


@pytest.mark.parametrize("gradient", [np.ones(1), [1]], ids=["as it is", "converted"])
def test_none_holds_a_whole_part_still(gradient):
    tree = {"a": [np.zeros(1)], "ab": np.zeros(1)}
    Optimizer("sgd", tree, lr=1).step({"a": None, "ab": np.asarray(gradient)})
    assert_array_equal([tree["a"][0], tree["ab"]], [[0], [-1]])


def test_arrays_are_found_anew_and_by_name():
    tree = {"a": np.zeros(2), "b": Layer(np.zeros(2), np.zeros(2))}
    optimizer = Optimizer("sgd", tree, lr=1)
    one, two, three = (np.full(2, value) for value in (1.0, 2.0, 3.0))
    tree["a"] = np.ones(2)
    optimizer.step({"b": Layer(two, three), "a": one})
    optimizer.step({"a": None, "b": {"bias": three, "weight": two}})
    assert_array_equal([tree["a"], *tree["b"]], [[0, 0], [-4, -4], [-6, -6]])


def test_mistakes_are_named():
    with pytest.raises(InvalidError, match="weight_decay"):
        Optimizer("adamw", np.zeros(1), weight_decy=1)
    with pytest.raises(InvalidError, match="adamx"):
        optstep.options("adamx")
    with pytest.raises(InvalidError, match="matches no array"):
        Optimizer("adamw", make_tree(), groups=[{"match": "*.bais"}])
    with pytest.raises(InvalidError, match="lr must be a number"):
        Optimizer("adamw", np.zeros(1), lr="fast")


def test_the_listing():
    assert "adamw" in optstep.rules()
    lr, amsgrad = (optstep.options("adamw")[name] for name in ("lr", "amsgrad"))
    assert (lr.default, lr.schedulable, lr.creation_only) == (1e-3, True, False)
    assert amsgrad.creation_only and amsgrad.integer and optstep.options()["grad_norm"].read_only


def test_a_schedule():
    params = np.zeros(1)
    optimizer = Optimizer("sgd", params, lr=2)
    optimizer.schedule("lr", [Segment("warmup", 4, 0, 1), Segment("constant", optstep.FOREVER, 3)])
    for _ in range(5):
        optimizer.step(np.ones(1))
    assert params[0] == -(0.5 + 1 + 1.5 + 2 + 6)
    optimizer.set_step(1)
    assert optimizer.scheduled("lr") == 1


def test_accumulation_and_the_step_in_parts_give_the_whole_step():
    whole, in_parts, accumulated = ({"a": np.ones(3), "b": [np.ones(2)]} for _ in range(3))
    grads = {"a": np.arange(3.0), "b": [np.ones(2)]}
    Optimizer("sgd", whole, clip_norm=1).step(grads)

    optimizer = Optimizer("sgd", in_parts, clip_norm=1)
    for call in optimizer.measure, optimizer.update:
        call("a", grads["a"]), call("b.0", grads["b"][0])
    optimizer.finish()

    optimizer = Optimizer("sgd", accumulated, clip_norm=1, accumulate=True)
    optimizer.accumulate(whole)
    optimizer.discard()
    optimizer.accumulate(grads, 3), optimizer.accumulate(grads, 1)
    optimizer.step()
    for tree in in_parts, accumulated:
        assert_array_equal(np.r_[tree["a"], tree["b"][0]], np.r_[whole["a"], whole["b"][0]])


def test_sparse_rows():
    table = np.zeros((4, 2))
    optimizer = Optimizer("sgd", table, lr=1, max_sparse_rows=3)
    optimizer.step(SparseRows([3, 0, 3], np.ones((3, 2))))
    optimizer.step(SparseRows([1], np.full((4, 2), 5), full_size=True))
    optimizer.step(SparseRows([], np.ones((0, 2))))
    assert table[:, 0].tolist() == [-1, -5, 0, -2]


@pytest.mark.parametrize("way", ["file", "bytes", "pickle"])
def test_resumes_with_the_same_bits(way, tmp_path):
    first = Optimizer("adamw", make_tree(), ema_decay=0.9)
    first.schedule("lr", [Segment("cosine", 6, 1, 0)])
    first.set_note("epoch", "12")
    train(first, range(3))
    second = Optimizer("adamw", make_tree(5))
    if way == "file":
        first.save(tmp_path / "run")
        assert optstep.describe_checkpoint(tmp_path / "run")["layers.0.bias"] == ((3,), "float64")
        assert second.load(tmp_path / "run") == 4
    elif way == "bytes":
        second.load(first.to_bytes())
    else:
        second = pickle.loads(pickle.dumps(first))
    assert second.note("epoch") == "12"
    assert_same_trees(train(second, range(3, 6)), train(first, range(3, 6)))
    assert_same_trees(second.eval_params(), first.eval_params())


def test_state_is_written_reset_and_synced():
    params = np.ones(300, np.float32)
    optimizer = Optimizer("adam", params, state_bits=8, ema_decay=0.5)
    optimizer.step(np.ones(300))
    optimizer.write_state("params", "exp_avg", np.full(300, 0.25))
    assert_array_equal(optimizer.read_state()["exp_avg"], 0.25)
    params[:] = 7
    optimizer.sync_params()
    assert_array_equal(optimizer.eval_params(), 7)
    optimizer.reset("params")
    assert optimizer.read_state()["step"] == 0


def test_the_model_changes():
    tree = {"a": np.zeros((3, 2)), "b": np.zeros(2)}
    optimizer = Optimizer("sgd", tree, momentum=0.5, groups=[{"name": "b", "match": "b"}])
    optimizer.step({"a": np.arange(6.0).reshape(3, 2), "b": np.ones(2)})

    del tree["b"]
    tree["a"], tree["head"] = tree["a"][[2, 2, 0, 0]], np.zeros(1)
    optimizer.remap_rows("a", [2, 2, -1, 0])
    with pytest.raises(InvalidError, match="update_model"):
        optimizer.step({"a": None})
    optimizer.add_group({"match": "head", "lr": 3})
    optimizer.update_model()
    optimizer.remove_group("b")
    optimizer.step({"a": None, "head": np.ones(1)})
    assert optimizer.read_state("a")["momentum_buffer"][:, 1].tolist() == [5, 5, 0, 1]
    assert tree["head"] == -3
