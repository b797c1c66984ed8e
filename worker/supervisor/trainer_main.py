"""The warm trainer process: it loads TensorFlow once, and then does the jobs that its supervisor sends."""

# ruff: noqa: E402
import gc

# Imports make no garbage, and looking for it takes a third of their time.
gc.disable()

import faulthandler
import json
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from dataclasses import asdict
from importlib import import_module
from queue import SimpleQueue

from cnntune.runtime.hardware import Share
from cnntune.runtime.logs import configure_logging
from cnntune.runtime.settings import Settings
from cnntune.runtime.weights import for_worker
from cnntune.spec.errors import CnntuneError, SetupError
from cnntune.worker.contract import Trainer, Workspace
from cnntune.worker.jobs.link import SupervisorLink
from cnntune.worker.jobs.runner import JobRunner
from cnntune.worker.supervisor.channel import Channel, Message

_UNUSED_BY_TRAINING = ("matplotlib", "pandas", "IPython", "scipy.signal", "sklearn")
"""Keras and KerasTuner import these if they can, which takes seconds and starts a thread. Users' code still may."""


def main() -> None:
    share = json.loads(sys.argv[1])
    channel = Channel(socket.socket(fileno=share.pop("channel")))
    serve(Share(**share), channel)


def serve(share: Share, channel: Channel) -> None:
    """Loads the trainer, and does each job that comes over the channel."""
    # Signals that reach the whole process group are the supervisor's to answer.
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.SIG_IGN)
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    link = SupervisorLink(lambda: channel.send(alive=True))
    jobs: SimpleQueue[Message] = SimpleQueue()
    threading.Thread(target=_listen, args=(channel, jobs, link), daemon=True).start()
    settings = Settings.load()
    configure_logging(settings)
    try:
        workspace = Workspace(
            share=share,
            cache=settings.home / "cache",
            code=settings.code_files(),
            show_life=link.show_life,
            weights=for_worker(settings, link.show_life),
            cache_bytes=settings.cache_gb * 1e9,
        )
        trainer = _load(settings, workspace)
        runner = JobRunner(settings, trainer, link)
    except CnntuneError as error:
        channel.send(cannot=str(error))
        return
    # What the imports made stays for good. Frozen, it costs the garbage collector nothing.
    gc.freeze()
    gc.enable()
    channel.send(ready=trainer.device)
    while True:
        message = jobs.get()
        workspace.code.update(settings.code_files())
        failure = runner.run(message["job"], message["search"])
        if failure:
            channel.send(done=asdict(failure))
        else:
            channel.send(done=None)


def _listen(channel: Channel, jobs: SimpleQueue[Message], link: SupervisorLink) -> None:
    """Reads the supervisor's messages, also during a job. It ends the process once the supervisor is gone."""
    try:
        while message := channel.receive(timeout=None):
            if "leave" in message:
                link.request_stop(message["leave"])
            else:
                link.clear_stop()
                jobs.put(message)
    finally:
        os._exit(0)


def trainer_class(settings: Settings) -> Callable[[Workspace], Trainer]:
    """Imports the class that the settings name, which loads TensorFlow."""
    module, _, name = settings.trainer.partition(":")
    hidden = [each for each in _UNUSED_BY_TRAINING if each not in sys.modules]
    # A None in `sys.modules` makes the import of that module fail.
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        found: Callable[[Workspace], Trainer] = getattr(import_module(module), name)
    finally:
        for each in hidden:
            del sys.modules[each]
    return found


def _load(settings: Settings, workspace: Workspace) -> Trainer:
    workspace.cache.mkdir(parents=True, exist_ok=True)
    try:
        trainer: Trainer = trainer_class(settings)(workspace)
    except ModuleNotFoundError as error:
        raise SetupError(f"Training needs the `worker` extra: pip install '.[worker]'. ({error})") from None
    return trainer


if __name__ == "__main__":
    main()
