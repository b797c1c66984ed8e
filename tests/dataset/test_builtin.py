"""The built-in data sets, and their downloads."""

import hashlib
import io
import pickle  # noqa: TID251  # Only to write a file like CIFAR's.
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from cnntune.dataset.files import downloads
from cnntune.spec.errors import InputError
from tests.real_data import real_data

RANDOM = np.random.default_rng(0)


@pytest.fixture
def origin(data, tmp_path, monkeypatch):
    """Serves the data folder on loopback, in place of the real address."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=data))
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    monkeypatch.setattr(downloads, "ORIGIN", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr(downloads, "SYSTEM_COPIES", tmp_path / "system")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "keras"))
    monkeypatch.setenv("no_proxy", "*")

    def vouch_for(name):
        (file,) = downloads.DOWNLOADS[name]
        checksum = hashlib.sha256((data / file.name).read_bytes()).hexdigest()
        monkeypatch.setitem(downloads.DOWNLOADS, name, [file._replace(sha256=checksum)])

    server.vouch_for = vouch_for
    yield server
    server.shutdown()
    server.server_close()
    thread.join()


def test_a_download_is_checked_and_kept(pack, data, tmp_path, origin):
    x, y = RANDOM.integers(256, size=(6, 28, 28), dtype=np.uint8), np.arange(6) % 2
    np.savez(data / "mnist.npz", x_train=x[:4], y_train=y[:4], x_test=x[4:], y_test=y[4:])
    with pytest.raises(InputError, match="wrong checksum"):
        pack("builtin:mnist")
    assert [file.name for file in (tmp_path / "keras" / "datasets").iterdir()] == [".mnist.npz.lock"]
    origin.vouch_for("mnist")
    np.testing.assert_array_equal(pack("builtin:mnist").x[..., 0], x)
    (data / "mnist.npz").unlink()
    assert pack("builtin:mnist").info.own_split == {"train": 4, "test": 2}


@pytest.mark.parametrize("protocol", [2, 4])
def test_cifar_is_read_without_unpickling(pack, data, origin, protocol):
    x = RANDOM.integers(256, size=(3, 10, 3072), dtype=np.uint8)
    with tarfile.open(data / "cifar-10-python.tar.gz", "w:gz") as archive:
        for name, index in (("test_batch", 2), ("data_batch_2", 1), ("data_batch_1", 0)):
            batch = pickle.dumps({"labels": list(range(10)), "data": x[index], "filenames": ["a.png"]}, protocol)
            member = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            member.size = len(batch)
            archive.addfile(member, io.BytesIO(batch))
    origin.vouch_for("cifar10")
    packed = pack("builtin:cifar10")
    np.testing.assert_array_equal(packed.x, x.reshape(30, 3, 32, 32).transpose(0, 2, 3, 1))
    assert packed.y.tolist() == list(range(10)) * 3
    assert (packed.info.classes["truck"], packed.info.own_split) == (3, {"train": 20, "test": 10})


def test_offline_says_where_to_put_a_copy(pack, origin):
    origin.shutdown()
    origin.server_close()
    with pytest.raises(InputError, match=r"cannot be downloaded.*copy .* to .*keras/datasets/mnist\.npz"):
        pack("builtin:mnist")


def test_a_system_copy_is_used(pack, origin, monkeypatch):
    monkeypatch.setattr(downloads, "SYSTEM_COPIES", real_data("fashion-mnist").parent)
    assert pack("builtin:fashion_mnist").info.classes["Ankle boot"] == 7000


def test_an_unknown_name(pack, origin):
    with pytest.raises(InputError, match="Did you mean cifar10"):
        pack("builtin:cifar")
