"""`cnntune worker`, with the scripted trainer's tally in place of the kernel's count of kills for memory."""

import sys
from pathlib import Path

from cnntune.cli.main import main
from cnntune.worker.supervisor import trainer_process
from tests.scripted import MEMORY_KILLS

if __name__ == "__main__":
    tally = Path(sys.argv[sys.argv.index("--home") + 1], "cache", MEMORY_KILLS)
    trainer_process.memory_kills = lambda: len(tally.read_text()) if tally.exists() else 0
    main()
