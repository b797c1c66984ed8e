"""How a server shows a client on the same machine that it knows a home's token, without either one sending it."""

import hmac

from pydantic import BaseModel

GREETING_PATH = "/greeting"
TOKEN_FILE = "token"
TOKEN_PREFIX = "cnt_home_"


class Greeting(BaseModel):
    """The answer to `GET /greeting?challenge=RANDOM`."""

    home: str
    """Where the client finds the token, as a `file:` URL."""
    proof: str


def proof_of(token: str, challenge: str, host: str, port: int) -> str:
    """Signs a challenge and the server's address, so a program on another port cannot relay the real server's proof."""
    return hmac.new(token.encode(), f"{host} {port} {challenge}".encode(), "sha256").hexdigest()
