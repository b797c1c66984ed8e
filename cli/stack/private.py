"""The process behind `Client.local()`. It answers in JSON lines, and ends when its standard input gets a line or
closes.
"""

import json
import secrets
import select
import sys
from typing import Any

from cnntune.cli.extras import missing_extra
from cnntune.spec.errors import CnntuneError


def serve(arguments: dict[str, Any]) -> None:
    """Runs a private stack. `arguments` has its `home`, its number of `workers` and its folder of `code`."""
    from cnntune.cli.stack.local import local_stack
    from cnntune.runtime.hardware import local_shares
    from cnntune.runtime.settings import Settings

    settings = Settings.load(home=arguments["home"], code=[arguments["code"]], pool=f"sdk-{secrets.token_hex(6)}")
    with local_stack(settings, local_shares(arguments["workers"])) as stack:
        print(json.dumps({"url": stack.url, "link": stack.link()}), flush=True)
        while not select.select([sys.stdin], [], [], 0.5)[0]:
            stack.raise_if_failed()


if __name__ == "__main__":
    try:
        serve(json.loads(sys.argv[1]))
    except ModuleNotFoundError as missing:
        print(json.dumps({"error": str(missing_extra(missing))}))
    except CnntuneError as error:
        print(json.dumps({"error": str(error)}))
