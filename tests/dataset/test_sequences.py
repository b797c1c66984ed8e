import numpy as np
import pytest

from cnntune.dataset.decoders.samples import read_sample
from cnntune.spec.errors import InputError
from tests.dataset.files import place, skipped, warnings


@pytest.fixture
def sequences(data):
    """Each step holds its sequence's length and its own position."""
    for length in (2, *range(10, 30)):
        steps = np.stack([np.full(length, length), np.arange(length)], axis=1)
        np.save(place(data / "ab"[length % 2] / f"{length}.npy"), steps)
    return data


def test_windows_are_fresh_in_training_and_fixed_otherwise(pack, sequences):
    packed = pack(sequences, window=8)
    indices, random = np.arange(20), np.random.default_rng(0)
    fixed = packed.gather(indices)
    lengths = fixed[:, 0, 0]
    np.testing.assert_array_equal(packed.y, lengths % 2)
    np.testing.assert_array_equal(fixed[:, 0, 1], (lengths - 8) // 2)
    drawn = np.stack([packed.gather(indices, random) for _ in range(300)])
    assert (drawn[..., 0] == lengths[:, None]).all()
    assert (np.diff(drawn[..., 1]) == 1).all()
    np.testing.assert_array_equal([drawn[..., 1].min(axis=(0, 2)), drawn[..., 1].max(axis=(0, 2)) + 1 - lengths], 0)
    assert read_sample(sequences / "a" / "12.npy", packed.info).inputs[:, 0, 1].tolist() == [0, 4], "all 12 steps"


def test_short_and_odd_sequences_are_reported(pack, sequences):
    np.save(sequences / "a" / "wide.npy", np.ones((20, 3)))
    np.save(sequences / "a" / "nan.npy", np.full((20, 2), np.nan))
    np.save(sequences / "a" / "object.npy", np.array([{}]))
    packed = pack(sequences)
    assert (packed.info.shape, packed.info.samples) == ((10, 2), 20)
    assert list(skipped(packed)) == ["a/2.npy", "a/nan.npy", "a/object.npy", "a/wide.npy"]
    assert "1 sequences are too short" in warnings(packed)


def test_a_window_that_most_cannot_fill_is_refused(pack, sequences):
    with pytest.raises(InputError, match="Choose a shorter window"):
        pack(sequences, window=25)


def test_a_list_of_paths_and_labels(pack, sequences):
    (sequences / "list.txt").write_text("a/10.npy 7\nb/11.npy 3\n")
    assert pack(sequences / "list.txt").info.classes == {"3": 1, "7": 1}


def test_files_named_like_arrays_of_a_whole_set_are_still_samples(pack, data):
    for name in ("x/data_0", "x/data_1", "y/target_0", "y/target_1"):
        np.save(place(data / f"{name}.npy"), np.ones((5, 2)))
    assert pack(data).info.classes == {"x": 2, "y": 2}
