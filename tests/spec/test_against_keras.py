"""The arithmetic that runs without TensorFlow, held against Keras."""

from math import prod

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from cnntune.spec.errors import ImpossiblePointError
from cnntune.spec.network.layers import LAYERS
from cnntune.worker.training.sources.layers import build_model
from tests.spec.plans import info_of, plan_of

small = st.integers(1, 4)
penalties = st.sampled_from(["l2", {"l1": 1e-4}, {"type": "L1L2"}])


def arguments_of(name):
    """A strategy for one layer of this type, as a spec would write it."""
    rank = LAYERS[name].rank or 1
    extent = small | st.lists(small, min_size=rank, max_size=rank)
    padding = st.sampled_from(["valid", "same"])
    if name == "ZeroPadding1D":
        padding = small
    elif name == "ZeroPadding2D":
        padding = extent
    ways = {
        **dict.fromkeys(("filters", "units", "depth_multiplier", "height", "width"), small),
        **dict.fromkeys(("kernel_size", "pool_size"), extent),
        **dict.fromkeys(("use_bias", "center", "scale", "keepdims"), st.booleans()),
        **dict.fromkeys(("rate", "stddev", "mean", "variance", "negative_slope"), st.just(0.5)),
        **dict.fromkeys(("kernel_regularizer", "depthwise_regularizer", "gamma_regularizer"), penalties),
        "strides": st.integers(1, 2),
        "dilation_rate": st.integers(1, 2),
        "groups": st.integers(1, 2),
        "activation": st.sampled_from(["relu", "gelu", "swish", "tanh"]),
        "padding": padding,
        "shared_axes": st.just([1]),
        "target_shape": st.just([-1, 1]),
    }
    fields = LAYERS[name].model_fields
    needed = {key for key, field in fields.items() if field.is_required() or key in ("mean", "variance")}
    if name == "GroupNormalization":
        needed.add("groups")
    if name == "Rescaling":
        ways["scale"] = st.just(0.5)
    optional = {key: ways[key] for key in fields if key in ways and key not in needed}
    return st.fixed_dictionaries({"type": st.just(name), **{key: ways[key] for key in needed}}, optional=optional)


def check(layers, shape):
    """Asserts that Keras finds the same shapes, weights and FLOPs as the blueprint has."""
    try:
        blueprint = plan_of(layers, info_of(shape)).blueprint({})
    except ImpossiblePointError:
        assume(False)
    model = build_model(blueprint)
    assert model.count_params() == blueprint.parameter_count
    for ours in blueprint.leaves():
        theirs = model.get_layer(ours.name)
        assert (theirs.output.shape[1:], theirs.count_params()) == (ours.output_shape, ours.parameter_count)
        # Every weight of a kernel is multiplied and added once at each output position.
        kernels = sum(prod(weight.shape) for weight in theirs.weights if weight.name.endswith("kernel"))
        assert ours.flops == 2 * kernels * prod(theirs.output.shape[1:-1])


def shapes(rank):
    return st.tuples(*[st.integers(3, 12)] * rank, st.sampled_from([2, 4]))


@pytest.mark.parametrize("name", LAYERS)
@settings(max_examples=6, suppress_health_check=[HealthCheck.filter_too_much])
@given(data=st.data())
def test_each_layer(name, data):
    layers = [data.draw(arguments_of(name)), "Flatten"]
    check(layers, data.draw(shapes(LAYERS[name].rank or 2)))


@pytest.mark.parametrize("rank", [1, 2])
@settings(max_examples=30, suppress_health_check=[HealthCheck.filter_too_much])
@given(data=st.data())
def test_stacks_with_residual_blocks(rank, data):
    names = [name for name in LAYERS if name.endswith(f"{rank}D") and "Global" not in name]
    layer = st.sampled_from([*names, "BatchNormalization", "Dense", "PReLU"]).flatmap(arguments_of)
    block = layer | st.builds(lambda body: {"residual": body}, st.lists(layer, min_size=1, max_size=2))
    check(data.draw(st.lists(block, min_size=2, max_size=4)), data.draw(shapes(rank)))
