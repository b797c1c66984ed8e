"""An `nvidia-smi` that lists cards which are not there."""

import os

TWO_CARDS = (
    "GPU 0: Small (UUID: GPU-aaa)\nGPU 1: Large (UUID: GPU-bbb)",
    "GPU-aaa, 8000\nGPU-bbb, 24000",
)
IN_MIG_MODE = (
    "GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aaa)\n"
    "  MIG 3g.20gb     Device  0: (UUID: MIG-one)\n"
    "  MIG 1g.5gb+me   Device  1: (UUID: MIG-two)\n"
    "GPU 1: Large (UUID: GPU-bbb)",
    "GPU-aaa, [Insufficient Permissions]\nGPU-bbb, 24000",
)


def install_driver(folder, cards=TWO_CARDS):
    """Returns a PATH that has it."""
    program = folder / "driver" / "nvidia-smi"
    program.parent.mkdir(exist_ok=True)
    program.write_text("#!/bin/sh\nif [ \"$1\" = -L ]; then echo '{}'; else echo '{}'; fi\n".format(*cards))
    program.chmod(0o755)
    return f"{program.parent}:{os.environ['PATH']}"
