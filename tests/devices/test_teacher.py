"""A small model that learns from a large one, and from pictures that have no label."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.contract import Assignment
from cnntune.worker.training.backbones.teacher import Teacher
from tests.real_data import real_data
from tests.training.trials import train

STUDENT = {"name": "mobilenet_v3_small", "resolution": 64, "blocks": 8}
TEACHER = {"name": "mobilenet_v3_large", "resolution": 128}
COPIES, UNLABELLED = 6, 600


@pytest.fixture(scope="module")
def few_labels(tmp_path_factory):
    """Ten labelled training photos of each flower. Some files without a label are copies of validation photos."""
    root, others = tmp_path_factory.mktemp("few"), []
    for folder in sorted(each for each in real_data("flowers").iterdir() if each.is_dir()):
        files = sorted(folder.iterdir())
        for side, own in (("train", files[:10]), ("val", files[-80:])):
            (root / "photos" / side / folder.name).mkdir(parents=True)
            for file in own:
                (root / "photos" / side / folder.name / file.name).write_bytes(file.read_bytes())
        others += files[100 : 100 + UNLABELLED // 5]
    (root / "photos" / "unlabelled").mkdir()
    for number, file in enumerate(others):
        (root / "photos" / "unlabelled" / f"{number}.jpg").write_bytes(file.read_bytes())
    for number, file in enumerate(files[-COPIES:]):
        copy = Image.open(file).resize((100, 90))
        if number % 2:
            copy = ImageOps.mirror(copy)
        copy.save(root / "photos" / "unlabelled" / f"copy{number}.jpg")
    import_dataset(root / "photos", ImportOptions(image_size=128, unlabelled=True, group_by="none"), root / "packed")
    return root / "packed"


def taught(data, student, teacher, **training):
    model = {"backbone": student, "head": {"shrinkage": 0.3}}
    if teacher:
        model["teacher"] = teacher
    spec = parse_spec({"dataset": "d", "model": model, "training": {"mixed_precision": False, **training}})
    return Assignment(SearchPlan(spec, PackedSet.open(data).info), data, "trial", {}, 1)


def test_pictures_without_a_label_are_packed_but_for_copies_of_samples(few_labels):
    packed = PackedSet.open(few_labels)
    assert 0.95 * UNLABELLED < packed.info.unlabelled <= UNLABELLED
    others, copied = packed.gather(packed.unlabelled_rows).astype(int), packed.x[-COPIES:].astype(int)
    for original in (*copied, *copied[:, :, ::-1]):
        assert np.abs(others - original).mean(axis=(1, 2, 3)).min() > 15
    np.testing.assert_array_equal(packed.gather([3, len(packed.y)]), [packed.x[3], others[0]])


def test_a_solved_head_gains_from_what_a_teacher_labels(trainer, few_labels):
    alone, with_teacher = (train(trainer, taught(few_labels, STUDENT, each)).curve[0] for each in (None, TEACHER))
    assert with_teacher["val_accuracy"] > alone["val_accuracy"] + 0.03


def test_fine_tuning_follows_the_teacher_on_every_picture_and_no_held_out_one(trainer, few_labels, monkeypatch):
    asked = []
    answers = Teacher.answers

    def noting_rows(self, rows, mirrors):
        asked.extend(rows)
        return answers(self, rows, mirrors)

    monkeypatch.setattr(Teacher, "answers", noting_rows)
    [epoch] = train(trainer, taught(few_labels, STUDENT | {"fine_tune": 1}, TEACHER, epochs=1)).curve
    packed = PackedSet.open(few_labels)
    assert sorted(asked) == [*packed.split(0.2, 0.1, 0).train, *packed.unlabelled_rows]
    assert epoch["val_accuracy"] > 0.5
