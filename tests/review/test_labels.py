"""Renaming and correcting labels, and keeping an earlier search's split."""

import numpy as np
import pytest
from PIL import Image

from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.handover import Handover, Summary
from cnntune.dataset.packed.reader import PackedSet
from cnntune.dataset.packed.roster import sources_in
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.text.document import read_document
from cnntune.spec.wire.corrections import Correction, merged
from cnntune.worker.training.data.relatives import relatives
from tests.dataset.files import place, scenery


def photo(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(16, 16), dtype=np.uint8)).save(path)


def packed(source, **options):
    folder = source.parent / f"packed{len(list(source.parent.iterdir()))}"
    import_dataset(source, ImportOptions(**options), folder)
    return PackedSet.open(folder)


def with_table(tmp_path, labels):
    for index in range(len(labels)):
        photo(tmp_path / "data" / f"{index}.png", index)
    rows = "".join(f"{index}.png,{label}\n" for index, label in enumerate(labels))
    (tmp_path / "data" / "labels.csv").write_text(f"path,label\n{rows}")
    return tmp_path / "data"


@pytest.mark.parametrize(
    "written",
    ["{0: fine, 0.33: fine, 0.67: defective, 1.0: defective}", "{fine: [0, 0.33], defective: [0.67, 1]}"],
)
def test_fractions_become_classes(written, tmp_path):
    data = packed(with_table(tmp_path, [0.0, 1 / 3, 2 / 3, 1.0, 1.0] * 4), labels=read_document(written))
    assert (data.info.task, data.info.classes) == ("classification", {"defective": 12, "fine": 8})
    assert [data.y[sources_in(data.folder, 0).index(f"{index}.png")] for index in range(4)] == [1, 1, 0, 0]


def test_tags_merge_and_words_become_numbers(tmp_path):
    tags = packed(with_table(tmp_path, ["cat|dog", "kitten", "cat|kitten", "dog"] * 4), labels={"kitten": "cat"})
    assert tags.info.classes == {"cat": 12, "dog": 8}
    numbers = packed(with_table(tmp_path, ["low", "high"] * 8), labels={"low": 1.5, "high": 4}, task="regression")
    assert sorted(set(numbers.y[:, 0])) == [1.5, 4]


def test_a_label_that_no_sample_has_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"'kiten'.*kitten"):
        packed(with_table(tmp_path, ["cat", "dog", "kitten"] * 4), labels={"kiten": "cat"})


@pytest.mark.parametrize(("encoding", "delimiter"), [("utf-8", ","), ("utf-8-sig", ";"), ("utf-16", "\t")])
def test_corrections_relabel_confirm_and_drop(encoding, delimiter, tmp_path):
    rows = ["0.png,é,relabel,b", "1.png,b,confirm,", "2.png,é,drop,", "3.png,x,drop,", ",,,"]
    table = "\r\n".join(["Path,Label,Action,Corrected", *rows])
    (tmp_path / "c.csv").write_bytes(table.replace(",", delimiter).encode(encoding))
    data = packed(with_table(tmp_path, ["é", "b"] * 10), corrections=str(tmp_path / "c.csv"))
    rows = [sources_in(data.folder, 0).index(f"{index}.png") for index in range(4)]
    assert list(data.info.classes)[data.y[rows[0]]] == "b"
    assert sorted(data.confirmed) == sorted(rows[:2])
    assert set(range(20)) - set(np.concatenate(data.split(0.2, 0.1, 0))) == {rows[2]}
    assert [each for each in data.info.warnings if "1 correction" in each and "3.png" in each]


@pytest.mark.parametrize(
    ("labels", "corrected", "wanted"),
    [(["a|b", "c"], "b|c", [0, 1, 1]), (["a|b", "c"], "", [0, 0, 0]), ([0.5, 2.5], "7.25", [7.25])],
)
def test_tags_and_numbers_are_corrected_from_a_table_of_suspects(labels, corrected, wanted, tmp_path):
    (tmp_path / "s.csv").write_text(f"path,label,suggested\n0.png,{labels[0]},{corrected}\n")
    data = packed(
        with_table(tmp_path, labels * 8),
        corrections=str(tmp_path / "s.csv"),
        task="multilabel" if "c" in labels else None,
    )
    assert data.y[sources_in(data.folder, 0).index("0.png")].tolist() == wanted


def test_a_second_correction_keeps_the_label_that_the_files_have():
    first = [Correction(path=path, label="a", corrected="b") for path in "xy"]
    second = [Correction(path="x", label="b", corrected="c"), Correction(path="y", label="b", action="confirm")]
    assert [(each.label, each.corrected) for each in merged(first, second)] == [("a", "c"), ("a", "b")]


def sides_by_path(data):
    return dict(zip(sources_in(data.folder, 0), data.split(0.2, 0.1, 0).sides(len(data.y)).tolist(), strict=True))


def hand_over(data, path):
    fields = {"spec": {"dataset": {"source": "x"}}, "winner": {}, "thresholds": {}, "corrections": []}
    summary = Summary(search_id="c1", data=data.info, paths=sources_in(data.folder, 0), **fields)
    sides, nothing = data.split(0.2, 0.1, 0).sides(len(data.y)), np.empty(0)
    Handover(summary, data.digests, sides, nothing, nothing, {}).write(path)
    return str(path)


def test_old_samples_keep_their_sides_whatever_has_happened_to_their_files(tmp_path):
    root = tmp_path / "data"
    for seed in range(200):
        photo(root / "ab"[seed % 2] / f"{seed}.png", seed)
    earlier = packed(root)
    before, handover = sides_by_path(earlier), hand_over(earlier, tmp_path / "handover.npz")
    moved, saved_again, copied, *_ = (path for path, side in before.items() if side == 2 and path.startswith("a"))
    (root / moved).rename(root / "b" / "moved.png")
    Image.open(root / saved_again).point(lambda value: value // 2 * 2).save(root / saved_again)
    (root / "a" / "copy.png").write_bytes((root / copied).read_bytes())
    for seed in range(200, 300):
        photo(root / "ac"[seed % 2] / f"{seed}.png", seed)

    after = sides_by_path(packed(root, sides_from=handover))
    assert after["b/moved.png"] == after["a/copy.png"] == 2
    assert {path: after[path] for path in before if path != moved} == {
        path: before[path] for path in before if path != moved
    }
    assert np.bincount([side for path, side in after.items() if path.startswith("c")]).tolist() == [35, 10, 5]
    fresh = sides_by_path(packed(root))
    assert any(fresh[path] != side for path, side in before.items() if path != moved)


@pytest.mark.parametrize(
    ("then", "now", "is_recognised"),
    [
        ({}, {"image_size": 32}, True),
        ({"image_size": 64}, {}, True),
        ({"image_size": 64}, {"image_size": 96}, False),
        ({}, {"fit": "crop"}, False),
    ],
)
def test_a_moved_photo_keeps_its_side_or_the_user_is_warned(then, now, is_recognised, tmp_path):
    root = tmp_path / "data"
    for seed in range(20):
        scenery(seed).resize((150, 130)).save(place(root / "ab"[seed % 2] / f"{seed}.jpg"))
    earlier = packed(root, **then)
    before, handover = sides_by_path(earlier), hand_over(earlier, tmp_path / "handover.npz")
    moved = next(path for path, side in before.items() if side == 2 and path.startswith("a"))
    (root / moved).rename(root / "b" / "moved.jpg")
    later = packed(root, sides_from=handover, **now)
    after = sides_by_path(later)
    assert all(after[path] == before[path] for path in before if path != moved)
    assert any("by name alone" in each for each in later.info.warnings) != is_recognised
    assert f"with {0 if is_recognised else 1} new sample" in later.info.origin
    if is_recognised:
        assert after["b/moved.jpg"] == 2


def test_photos_that_differ_only_in_fine_detail_do_not_share_features(tmp_path):
    root = tmp_path / "data"
    for seed in range(4):
        scenery(seed).resize((512, 512)).save(place(root / "ab"[seed % 2] / f"{seed}.jpg"))
    stripes = np.tile(np.uint8([88, 168]), (512, 256))
    Image.fromarray(stripes).save(root / "a" / "upright.jpg")
    earlier = packed(root, image_size=512)
    Image.fromarray(stripes.T).save(root / "b" / "level.jpg")
    later = packed(root, image_size=512)
    relatives(tmp_path / "seen", earlier)
    [relative] = relatives(tmp_path / "seen", later)
    shared = np.flatnonzero(relative.places >= 0)
    assert len(shared) >= 4
    np.testing.assert_array_equal(later.gather(shared), earlier.gather(relative.places[shared]))


def test_other_data_or_a_damaged_handover_is_refused(tmp_path):
    for seed in range(40):
        photo(tmp_path / "xy"[seed // 20] / "ab"[seed % 2] / f"{seed}.png", seed)
    handover = hand_over(packed(tmp_path / "x"), tmp_path / "handover.npz")
    with pytest.raises(InputError, match="None of these samples"):
        packed(tmp_path / "y", sides_from=handover)
    (tmp_path / "handover.npz").write_bytes((tmp_path / "handover.npz").read_bytes()[:900])
    with pytest.raises(InputError, match="damaged"):
        packed(tmp_path / "x", sides_from=handover)
