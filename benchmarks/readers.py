"""Shows that tables take linear time and flat memory: `python benchmarks/readers.py [--samples N] [READER ...]`

Each data set is imported at one size and at ten times that size, on one core, in a process of its own.
"""

import argparse
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

IMPORT = """
import sys, time
from pathlib import Path
from cnntune.dataset.importing import import_dataset
from cnntune.spec.sections.dataset import ImportOptions
start = time.process_time()
import_dataset(Path(sys.argv[1]), ImportOptions(), Path(sys.argv[2]), cores=1)
peak = next(line.split()[1] for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
print(time.process_time() - start, int(peak) / 1024, Path(sys.argv[2], "x.npy").stat().st_size / 2**20)
"""
random = np.random.default_rng(0)


def png():
    file = io.BytesIO()
    Image.fromarray(random.integers(256, size=(48, 48, 3), dtype=np.uint8)).save(file, "PNG", compress_level=0)
    return file.getvalue()


def tags(folder, count):
    rows = [f"{index},{('fog', 'fog road', 'road', 'lake fog', 'lake')[index % 5]}\n" for index in range(count)]
    (folder / "train.csv").write_text("".join(["id,tags\n", *rows]))
    (folder / "train").mkdir()
    for index in range(count):
        (folder / "train" / f"{index}.png").write_bytes(png())


def rows(folder, count):
    table = np.column_stack([np.arange(count) % 10, random.integers(256, size=(count, 784))])
    header = ",".join(["label", *(f"pixel{index}" for index in range(784))])
    np.savetxt(folder / "train.csv", table, "%d", ",", header=header, comments="")


def recording(folder, count):
    step = np.arange(count * 64)
    table = np.column_stack([step * 10 // len(step), step, step // 1000 % 4, random.normal(size=(len(step), 3))])
    np.savetxt(folder / "log.csv", table, "%.8g", ",", header="subject,time,activity,x,y,z", comments="")


READERS = {write.__name__: write for write in (tags, rows, recording)}


def measure(write, count):
    """CPU seconds, peak memory and the packed set's size."""
    with tempfile.TemporaryDirectory() as scratch:
        (source := Path(scratch, "data")).mkdir()
        write(source, count)
        command = [sys.executable, "-c", IMPORT, source, Path(scratch, "pack")]
        return map(float, subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", metavar="READER", help=", ".join(READERS))
    parser.add_argument("--samples", type=int, default=1000)
    arguments = parser.parse_args()
    print("reader      samples   CPU s  peak MiB  packed MiB")
    for name in arguments.readers or READERS:
        for count in (arguments.samples, 10 * arguments.samples):
            seconds, peak, packed = measure(READERS[name], count)
            print(f"{name:<10}{count:>9,}{seconds:>8.2f}{peak:>10.0f}{packed:>12.0f}", flush=True)


if __name__ == "__main__":
    main()
