"""A local worker, as `run` and `serve` start it.

Its arguments are its `Share` as JSON and, if there is a fork server, the descriptor of that server's socket.
"""

import gc
import json
import os
import signal
import socket
import sys

from cnntune.runtime.children import when_parent_leaves
from cnntune.runtime.hardware import Share
from cnntune.worker.supervisor.trainer_process import TrainerProcess


def main() -> None:
    share = Share(**json.loads(sys.argv[1]))
    fork_server = None
    if len(sys.argv) > 2:
        fork_server = socket.socket(fileno=int(sys.argv[2]))
    trainer = TrainerProcess(share, os.environ, fork_server)
    when_parent_leaves(lambda: os.kill(os.getpid(), signal.SIGTERM))

    # Imported only now, so that the trainer loads TensorFlow meanwhile. Imports make no garbage to look for.
    gc.disable()
    from cnntune.runtime.logs import configure_logging
    from cnntune.runtime.settings import Settings
    from cnntune.spec.errors import SetupError
    from cnntune.worker.supervisor.loop import Supervisor

    gc.freeze()
    gc.enable()
    settings = Settings.load()
    configure_logging(settings)
    try:
        Supervisor(settings, share, trainer, lambda text: print(f"warning: {text}", flush=True)).run()
    except SetupError as error:
        print(error, flush=True)
        sys.exit(2)


if __name__ == "__main__":
    main()
