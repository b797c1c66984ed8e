"""Every operation of a training step has a GPU kernel and an XLA kernel for its types, in TensorFlow's own registry."""

import functools
import itertools
import math

import pytest
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import kernels

from cnntune.dataset.packed.reader import PackedSet
from cnntune.runtime.hardware import Share
from cnntune.spec.defaults.architectures import layers_1d, layers_2d
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.contract import Assignment
from cnntune.worker.training.checkup.bench import Bench
from cnntune.worker.training.checkup.steps import STEPS
from cnntune.worker.training.comparison import TEMPLATES
from cnntune.worker.training.engines.base import TrialSetup
from cnntune.worker.training.engines.fast.engine import FastEngine
from cnntune.worker.training.engines.keras.fitter import Fitter
from cnntune.worker.training.engines.keras.options import FitOptions
from tests.gpu.stand_in import pretend_gpu

GPU, XLA = ("GPU", "DEFAULT"), ("XLA_GPU_JIT",)
# The input, the clock and control flow, which stay on the host and out of what XLA compiles.
HOST = {"IteratorGetNext", "Timestamp", "Placeholder", "While", "StatelessWhile", "If", "StatelessIf", "Assert"}
HOST |= {"PartitionedCall", "StatefulPartitionedCall"}
HOST |= {"IteratorGetNextAsOptional", "OptionalFromValue", "OptionalGetValue", "OptionalHasValue", "OptionalNone"}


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


def nodes_of(*functions):
    graphs = [function.graph.as_graph_def() for function in functions]
    inner = [node for graph in graphs for each in graph.library.function for node in each.node_def]
    return [node for graph in graphs for node in graph.node] + inner


def without_kernel(nodes, devices):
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
    missing = without_kernel(nodes_of(gather.get_concrete_function(tf.TensorSpec([30, 2], tf.uint8))), GPU)
    assert {name for name, _ in missing} == {"GatherV2"}


@pytest.mark.parametrize(("template", "half"), list(zip([*TEMPLATES, "1d"], itertools.cycle(["float16", "bfloat16"]))))
def test_a_templates_step(stand_in, ten_digits, signals, template, half):
    data = signals if template == "1d" else ten_digits
    shape = PackedSet.open(data).info.shape
    model = {"layers": layers_1d(shape, 16) if template == "1d" else layers_2d(template, shape, 16)}
    setup = setup_of(stand_in(half), data, model, mixed_precision=True, optimizer="AdamW", schedule="cosine")
    fitter = Fitter(setup.network, setup, FitOptions.choose(setup, setup.network))
    step = nodes_of(tf.function(setup.network.model.train_step).get_concrete_function(fitter.batches.element_spec))
    assert without_kernel(step, GPU) == without_kernel(step, XLA) == set()

    fast = FastEngine(setup_of(stand_in(half), data, model, mixed_precision=True, optimizer="AdamW"))
    fast._stepper.begin_epoch(0)
    fast._stepper.advance(0)
    [loop] = fast._program._traced.values()
    assert without_kernel(nodes_of(loop), GPU) == set()


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        pretend_gpu(patch)
        yield Bench(Share(1), tmp_path_factory.mktemp("checkup"))


@pytest.fixture
def sent_to_the_card(monkeypatch):
    """The traced functions that are called outside any `tf.device`, which is what TensorFlow gives to a GPU."""
    functions = set()
    kind = type(tf.function(lambda: 0).get_concrete_function())
    call = kind._call_flat

    def recording(function, *arguments, **more):
        if tf.executing_eagerly() and not context.context().device_name:
            functions.add(function)
        return call(function, *arguments, **more)

    monkeypatch.setattr(kind, "_call_flat", recording)
    return functions


@pytest.mark.parametrize("name", STEPS)
def test_a_step_that_doctor_runs_on_a_card(bench, sent_to_the_card, name):
    numbers = STEPS[name](bench)
    assert all(0 < math.hypot(*values) < math.inf for values in numbers.values()), "doctor could not compare these"
    nodes = nodes_of(*sent_to_the_card)
    assert without_kernel(nodes, GPU) == without_kernel(nodes, XLA) == set()
