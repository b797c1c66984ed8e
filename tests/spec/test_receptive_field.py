import pytest

from cnntune.spec.network.receptive_field import receptive_share
from tests.spec.plans import info_of, plan_of

CONV = {"type": "Conv2D", "filters": 4, "kernel_size": 3, "padding": "same"}
POOL = {"type": "MaxPooling2D"}
GLOBAL = {"type": "GlobalAveragePooling2D"}
DILATED = [{"type": "Conv1D", "filters": 4, "kernel_size": 3, "dilation_rate": 4}, {"type": "GlobalMaxPooling1D"}]


@pytest.mark.parametrize(
    ("shape", "layers", "expected"),
    [
        ((28, 28, 1), [CONV, POOL], 1),
        ((28, 28, 1), [CONV, POOL, GLOBAL], 4 / 28),
        ((28, 28, 1), [CONV, POOL, {"residual": [CONV | {"filters": 8}]}, POOL, GLOBAL], 10 / 28),
        ((8, 64, 1), [CONV | {"kernel_size": [1, 7], "strides": 2}, CONV, GLOBAL], 11 / 32),
        ((256, 256, 3), [*[CONV, POOL] * 4, GLOBAL], 1),
        ((100,), DILATED, 9 / 32),
        ((28, 28, 1), [*[CONV | {"kernel_size": 5, "padding": "valid"}] * 3, GLOBAL], 13 / 28),
        ((784,), [{"type": "Reshape", "target_shape": [28, 28, 1]}, CONV, GLOBAL], 3 / 28),
    ],
)
def test_it_is_the_receptive_field_at_global_pooling(shape, layers, expected):
    assert receptive_share(plan_of(layers, info_of(shape)).blueprint({})) == pytest.approx(expected)


def test_a_spectrogram_under_one_dimensional_layers_is_measured_in_time():
    blueprint = plan_of(DILATED, info_of((20, 64, 1), kind="audio")).blueprint({})
    assert receptive_share(blueprint) == pytest.approx(9 / 20)
