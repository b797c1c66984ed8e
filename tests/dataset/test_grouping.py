"""What belongs together stays on one side, and data without groups keeps its shares."""

import csv
import io

import numpy as np
import pyarrow.parquet
import pytest
import soundfile
from PIL import Image, ImageEnhance, ImageOps

from cnntune.dataset.grouping.units import join
from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.reader import PackedSet
from cnntune.dataset.packed.roster import roster_csv
from cnntune.spec.sections.dataset import DatasetSpec, ImportOptions
from tests.dataset.files import likeness, noise, place, scenery, skipped, sources, warnings
from tests.dataset.layouts import build, divided, on, sides
from tests.real_data import real_data

KINDS = ("benign", "malign")


def draw(folder, pictures):
    for name, picture in pictures.items():
        picture.save(place(folder / name))
    return folder


def shares(packed):
    return [round(len(side) / packed.info.samples, 2) for side in packed.split(0.2, 0.1, 0)]


def visits(heading, more=lambda person: "", more_headings=""):
    rows = [
        f"s{3 * person + n}.png,{KINDS[(person + n // 2) % 2]},{40 + person % 9},P{person}{more(person)}"
        for person in range(30)
        for n in range(3)
    ]
    return [f"s{n}.png" for n in range(90)], [f"file,label,age,{heading}{more_headings}", *rows]


def person_of(source):
    return int(source[1:-4]) // 3


@pytest.mark.parametrize(
    "heading", ["Patient ID", "patientid", "speaker", "lesion_id", "StudyInstanceUID", "client_id"]
)
def test_a_column_of_subjects_makes_groups(pack, data, heading):
    names, table = visits(heading)
    packed = pack(build(data, names, **{"t.csv": table}))
    assert not divided(packed, person_of)
    assert "Each of 30 " in packed.info.origin
    assert f"(the column {heading}) stays on one side" in packed.info.origin
    assert divided(pack(data, group_by="none"), person_of)


def test_a_column_that_describes_the_samples_makes_none(pack, data):
    names, table = visits("colour")
    assert pack(build(data, names, **{"t.csv": table})).info.groups is None


def test_validation_drawn_from_an_own_training_side_keeps_groups(pack, data):
    names, table = visits("patient", lambda person: ",test" if person < 6 else ",train", ",split")
    packed = pack(build(data, names, **{"t.csv": table}))
    assert (divided(packed, person_of), on(packed, "test")) == (set(), set(names[:18]))


@pytest.mark.parametrize(("shared", "left_out", "redrawn"), [(1, 2, False), (20, 0, True)])
def test_an_own_split_that_divides_subjects_is_mended(pack, data, shared, left_out, redrawn):
    names, (header, *rows) = visits("patient")
    is_test = [(n < 3 * shared and n % 3 == 0) or n >= 81 for n in range(90)]
    table = [
        f"{header},split",
        *(f"{row},{'test' if test else 'train'}" for row, test in zip(rows, is_test, strict=True)),
    ]
    packed = pack(build(data, names, **{"t.csv": table}))
    assert (divided(packed, person_of), len(skipped(packed))) == (set(), left_out)
    assert ("a new split is drawn" in warnings(packed)) == redrawn


def test_too_few_subjects_are_said_to_be_shared(pack, data):
    names = [f"s{n}.png" for n in range(60)]
    table = ["file,label,speaker", *(f"{name},{KINDS[n % 2]},{'abc'[n % 3]}" for n, name in enumerate(names))]
    packed = pack(build(data, names, **{"t.csv": table}))
    assert "The same 3 speakers (the column speaker) are on every side" in packed.info.origin
    assert shares(packed) == [0.7, 0.2, 0.1]


@pytest.mark.parametrize(
    "form",
    [
        "{kind}/clip{subject}_{shot}.png",
        "{kind}/{subject:03}/{shot}.png",
        "{kind}/take {shot} of {name}.png",
        "{kind}/patient_{subject}_scan{shot}.png",
        "{kind}/{shot}-{name}.png",
    ],
)
def test_subjects_in_paths_make_groups(pack, data, form):
    subjects = {
        form.format(
            kind=KINDS[(subject + shot // 4 * ("name" in form)) % 2],
            subject=subject,
            shot=shot,
            name=chr(97 + subject) * 3,
        ): (subject, shot)
        for subject in range(16)
        for shot in range(8)
    }
    packed = pack(draw(data, {path: likeness(*own) for path, own in subjects.items()}))
    assert (divided(packed, lambda source: subjects[source][0]), packed.info.groups) == (set(), 16)


def test_each_side_gets_every_class_from_few_groups(pack, data):
    packed = pack(build(data, [f"c{video % 3}/video{video}_{frame}.png" for video in range(9) for frame in range(5)]))
    assert [sorted(set(packed.y[rows])) for rows in packed.split(0.2, 0.1, 0)] == [[0, 1, 2]] * 3


def test_counters_that_repeat_in_each_class_are_no_subjects(pack, data):
    packed = pack(draw(data, {f"c{kind}/img_{n}.png": scenery(50 * kind + n) for kind in range(4) for n in range(30)}))
    assert (packed.info.groups, packed.info.grouping.copies, shares(packed)) == (None, 0, [0.7, 0.2, 0.1])


def test_numbering_that_starts_again_on_each_side_keeps_the_own_split(pack, data):
    pictures = {
        f"{side}/{KINDS[person % 2]}/person{person}_{shot}.png": likeness(first + person, shot)
        for side, first in (("train", 0), ("test", 50))
        for person in range(14)
        for shot in range(4)
    }
    packed = pack(draw(data, pictures))
    assert on(packed, "test") == {path for path in pictures if path.startswith("test")}
    assert not divided(packed, lambda source: source.rpartition("_")[0])


def test_bursts_under_one_counter_stay_together(pack, data):
    def shot(n):
        return Image.blend(scenery(n // 5), likeness(500 + n // 5, n % 5), 0.1 + 0.2 * (n % 5))

    pictures = {f"{KINDS[n // 100]}/IMG_{n}.png": shot(n) for n in range(200)}
    packed = pack(draw(data, pictures))
    assert "files that follow each other" in packed.info.origin
    assert len(divided(packed, lambda source: int(source[11:-4]) // 5)) <= 2
    assert len(divided(pack(data, group_by="none"), lambda source: int(source[11:-4]) // 5)) > 30


CHANGES = [
    lambda picture: picture.resize((33, 33)),
    lambda picture: picture.resize((120, 90)),
    lambda picture: ImageEnhance.Brightness(picture).enhance(1.1),
    lambda picture: picture.crop((1, 1, 48, 47)),
    ImageOps.mirror,
]


def with_copies(folder_of_copy=""):
    """The copies' names say nothing of their originals."""
    originals = {f"{KINDS[n % 2]}/{n}.png": n for n in range(80)}
    copies = {f"{folder_of_copy}{KINDS[n % 2]}/{1000 + n * 37 % 101}.jpg": n for n in range(30)}
    pictures = {path: scenery(n) for path, n in originals.items()}
    return pictures | {path: CHANGES[n % 5](scenery(n)) for path, n in copies.items()}, originals | copies


def test_altered_copies_stay_with_their_originals(pack, data):
    pictures, original_of = with_copies()
    packed = pack(draw(data, pictures))
    assert (divided(packed, original_of.get), packed.info.grouping.copies) == (set(), 30)
    np.testing.assert_allclose(shares(packed), [0.7, 0.2, 0.1], atol=0.02)
    assert divided(pack(data, group_by="none"), original_of.get)


def test_the_originals_of_an_own_test_side_leave_training(pack, data):
    pictures, original_of = with_copies("test/")
    packed = pack(draw(data, pictures))
    assert (divided(packed, original_of.get), len(on(packed, "test")), len(sides(packed))) == (set(), 30, 80)
    assert skipped(packed)["benign/0.png"] == "it belongs with test/benign/1000.jpg, which is held out"


def test_copies_that_their_names_tell_leave_training_too(pack, data):
    def name(side, n, copy):
        return f"{side}/{KINDS[n % 2]}/photo{n}_jpg.rf.{100 * n + copy:032x}.png"

    names = [name("train", n, copy) for n in range(20) for copy in range(2)] + [
        name("test", n, 5) for n in range(17, 23)
    ]
    packed = pack(build(data, names))
    assert (divided(packed, lambda source: source.split("/")[2].partition("_")[0]), len(skipped(packed))) == (set(), 6)


def test_an_own_split_of_mostly_copies_is_drawn_again(pack, data):
    x, y = noise(40, 2), np.arange(40) % 2
    np.savez(data / "set.npz", x_train=x, y_train=y, x_test=x[:35], y_test=y[:35])
    packed = pack(data)
    assert sum(len(set(packed.x[rows, 0])) for rows in packed.split(0.2, 0.1, 0)) == 40
    assert "copies of most samples on several sides, so a new split is drawn" in warnings(packed)


def test_two_configs_of_the_same_photos(pack, data):
    for config, side in (("full", 48), ("small", 36)):
        files = [io.BytesIO() for _ in range(40)]
        for n, file in enumerate(files):
            scenery(n).resize((side, side)).save(file, "JPEG")
        rows = [
            {"image": {"bytes": file.getvalue(), "path": None}, "label": KINDS[n % 2]} for n, file in enumerate(files)
        ]
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), place(data / config / "train-0.parquet"))
    assert not divided(pack(data), lambda source: source.rpartition(" ")[2])


def test_a_sound_that_was_saved_again_stays_with_its_original(pack, data):
    original_of = {}
    for n in range(30):
        random = np.random.default_rng(n)
        hertz = np.repeat(random.uniform(200, 1500, 10), 400)
        sound = 0.3 * np.sin(2 * np.pi * np.cumsum(hertz) / 8000) + random.normal(0, 0.05, 4000)
        for path, gain in [(f"{KINDS[n % 2]}/{n}.wav", 1), (f"{KINDS[n % 2]}/{900 - 13 * n}.flac", 0.5)][
            : 1 + (n < 12)
        ]:
            soundfile.write(place(data / path), gain * sound, 8000)
            original_of[path] = n
    packed = pack(data)
    assert (divided(packed, original_of.get), packed.info.grouping.copies) == (set(), 12)


def test_subjects_beside_arrays_and_in_tables_of_numbers(pack, data, tmp_path):
    x, y, people = noise(60, 8), np.arange(60) % 2, np.arange(60) // 5
    np.savez(data / "set.npz", x=x, y=y, patient_id=people)
    header = ",".join(["subject", "label", *(f"t{step}" for step in range(8))])
    table = [
        header,
        *(",".join(map(str, [person, label, *row])) for person, label, row in zip(people, y, x, strict=True)),
    ]
    for packed in (pack(data), pack(build(tmp_path / "table", [], **{"rows.csv": table}))):
        assert sum(len(set(people[rows])) for rows in packed.split(0.2, 0.1, 0)) == 12


def test_another_size_of_the_same_data_takes_over_its_split(pack, data, tmp_path):
    first = pack(draw(data, with_copies()[0]))
    import_dataset(data, ImportOptions(image_size=8), tmp_path / "small", sibling=first.folder)
    assert sides(PackedSet.open(tmp_path / "small")) == sides(first)


def test_the_roster_shows_each_sample(pack, data):
    names, table = visits("patient")
    packed = pack(build(data, names, **{"t.csv": [line.replace("malign", "=malign") for line in table]}))
    rows = list(csv.DictReader(io.StringIO(roster_csv(packed.folder, DatasetSpec(source="data")))))
    assert {row["path"]: row["side"] for row in rows} == {
        path: side[:3] if side[0] == "v" else side for path, side in sides(packed).items()
    }
    assert all(row["group"] == f"p{person_of(row['path'])}" for row in rows)
    assert {row["label"] for row in rows} == {"benign", "'=malign"}


@pytest.mark.parametrize("seed", range(5))
def test_pairs_join_into_connected_sets(seed):
    from scipy.sparse import coo_array, csgraph

    pairs = np.random.default_rng(seed).integers(300, size=(200, 2))
    count, parts = csgraph.connected_components(coo_array((np.ones(200), pairs.T), (300, 300)), directed=False)
    units = join(np.arange(300), pairs)
    assert len(set(zip(parts, units, strict=True))) == count == len(set(units))
    assert (units <= np.arange(300)).all()


@pytest.mark.parametrize("name", ["flowers", "circuit-boards/train"])
def test_real_photos_without_groups_keep_their_shares(pack, name):
    packed = pack(real_data(name))
    assert (packed.info.groups, shares(packed)) == (None, [0.7, 0.2, 0.1])


def test_fashion_mnist_keeps_its_own_split(pack):
    packed = pack(real_data("fashion-mnist"))
    np.testing.assert_allclose([len(side) for side in packed.split(0.2, 0.1, 0)], [48_000, 12_000, 10_000], rtol=0.001)


def test_real_speakers_are_found_in_the_names(pack):
    packed = pack(real_data("spoken-digits") / "manifest.csv")
    assert not divided(packed, lambda source: source.split("_")[1])
    assert len(set(sources(packed))) == 3000


def test_tracks_are_found_where_the_test_files_are_named_otherwise(pack, data):
    pictures = {f"test/{n % 5}/{n:05}.png": scenery(900 + n) for n in range(50)}
    for sign, track, frame in np.ndindex(5, 6, 6):
        pictures[f"train/{sign}/{sign:05}_{track:05}_{frame:05}.png"] = likeness(6 * sign + track, frame)
    packed = pack(draw(data, pictures))
    assert (len(on(packed, "test")), packed.info.grouping.is_shared) == (50, False)
    assert not divided(packed, lambda source: source.rpartition("_")[0] or source)


def test_a_split_that_cannot_be_read_is_not_passed_over_in_silence(pack, data):
    tables = {"train_test_split.txt": [f"{n} {n % 2}" for n in range(1, 41)]}
    packed = pack(build(data, [f"{KINDS[n % 2]}/bird{n}.png" for n in range(40)], **tables))
    assert "train_test_split.txt is not used" in warnings(packed)


def test_patients_go_before_a_position_that_happens_to_follow_the_label(pack, data):
    pictures = {
        f"{KINDS[row % 4 == 0]}/{10253 + 7 * patient}_y{50 * row + 1}.png": likeness(patient, row)
        for patient, row in np.ndindex(14, 16)
    }
    assert not divided(pack(draw(data, pictures)), lambda source: source.split("/")[1][:5])
