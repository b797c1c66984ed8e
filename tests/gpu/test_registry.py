"""Every operation of a training step has a GPU kernel and an XLA kernel for its types, in TensorFlow's own registry."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.backbones.catalogue import FOR_PICTURES
from cnntune.spec.defaults.architectures import layers_1d, layers_2d
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.contract import Assignment
from cnntune.worker.training.backbones.descent import Descent
from cnntune.worker.training.backbones.engine import BackboneEngine
from cnntune.worker.training.engines.base import TrialSetup
from cnntune.worker.training.engines.fast.engine import FastEngine
from cnntune.worker.training.engines.keras.fitter import Fitter
from cnntune.worker.training.engines.keras.options import FitOptions

GPU, XLA = ("GPU", "DEFAULT"), ("XLA_GPU_JIT",)
# The input, the clock and control flow, which stay on the host and out of what XLA compiles.
HOST = {"IteratorGetNext", "Timestamp", "Placeholder", "While", "StatelessWhile", "If", "StatelessIf", "Assert"}
HOST |= {"PartitionedCall", "StatefulPartitionedCall"}


@functools.cache
def kernels_of(operation):
    return kernels.get_registered_kernels_for_op(operation).kernel


@pytest.fixture(scope="module", autouse=True)
def _xla_kernels_are_registered(trainer):
    tf.function(lambda x: x + 1, jit_compile=True)(tf.ones([1]))


def has_kernel(node, devices):
    def allows(constraint):
        given = node.attr[constraint.name]
        return set(given.list.type or [given.type]) - {0} <= set(constraint.allowed_values.list.type)

    return any(each.device_type in devices and all(map(allows, each.constraint)) for each in kernels_of(node.op))


def types_of(node):
    typed = ((name, each.list.type or [each.type]) for name, each in sorted(node.attr.items()))
    return tuple((name, tf.as_dtype(each).name) for name, types in typed for each in types if each)


def without_kernel(function, devices):
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    assert len(nodes) > 50
    # Kernels are registered by type, so one node stands for all of its operation that have the same types.
    kinds = {(node.op, types_of(node)): node for node in nodes if node.op not in HOST}
    return {kind for kind, node in kinds.items() if not has_kernel(node, devices)}


def setup_of(trainer, data, model, **training):
    spec = parse_spec({"dataset": "d", "model": model, "training": {"epochs": 1, "xla": False, **training}})
    plan = SearchPlan(spec, PackedSet.open(data).info)
    assignment = Assignment(plan, data, "trial", plan.space.at(0.9), 0)
    return TrialSetup(assignment, None, trainer._feed(assignment), trainer._workspace, trainer._traces)


def test_the_check_finds_the_gather_of_bytes_that_has_no_gpu_kernel():
    gather = tf.function(lambda x: [tf.gather(x, [n]) for n in range(30)])
    missing = without_kernel(gather.get_concrete_function(tf.TensorSpec([30, 2], tf.uint8)), GPU)
    assert {name for name, _ in missing} == {"GatherV2"}


@pytest.mark.parametrize(
    ("template", "half"), [("vgg", "float16"), ("residual", "bfloat16"), ("separable", "float16"), ("1d", "bfloat16")]
)
def test_a_templates_step(stand_in, ten_digits, signals, template, half):
    data = signals if template == "1d" else ten_digits
    shape = PackedSet.open(data).info.shape
    model = {"layers": layers_1d(shape, 16) if template == "1d" else layers_2d(template, shape, 16)}
    setup = setup_of(stand_in(half), data, model, mixed_precision=True, optimizer="AdamW", schedule="cosine")
    fitter = Fitter(setup.network, setup, FitOptions.choose(setup, setup.network))
    step = tf.function(setup.network.model.train_step).get_concrete_function(fitter.batches.element_spec)
    assert without_kernel(step, GPU) == without_kernel(step, XLA) == set()

    fast = FastEngine(setup_of(stand_in(half), data, model, mixed_precision=True, optimizer="AdamW"))
    fast._stepper.begin_epoch(0)
    fast._stepper.advance(0)
    [loop] = fast._program._traced.values()
    assert without_kernel(loop, GPU) == set()


@pytest.mark.parametrize("name", sorted(set(FOR_PICTURES) - {"dinov2_base"}))
def test_a_backbones_step(stand_in, ten_digits, name):
    """All of it is fine-tuned, so this covers the frozen pass too. The two sizes of DINOv2 have the same steps."""
    backbone = {"name": name, "resolution": 32, "fine_tune": "all", "pooling": "covariance"}
    setup = setup_of(stand_in(), ten_digits, {"backbone": backbone})
    body = BackboneEngine(setup)._extractor
    ones = np.ones(body.widths[0], np.float32)
    head = {"mean": ones, "spread": ones, "kernel": np.tile(ones[:, None], 10), "bias": ones[:10]}
    rows = [tf.TensorSpec([None, body.frozen[0][0].width])]
    batch = rows, tf.TensorSpec([None, 10]), tf.TensorSpec([None, 1]), tf.TensorSpec([2], tf.int64)
    step = Descent(body, head, 0.0, setup.recipe, setup.feed)._gradients.get_concrete_function(*batch)
    assert without_kernel(step, GPU) == without_kernel(step, XLA) == set()
