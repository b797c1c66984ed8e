"""API tokens. Only a hash is stored; a secret is random and long, so a fast hash is enough."""

import hashlib
import secrets

from sqlalchemy import select

from cnntune.models.database import Database, now
from cnntune.models.tables import TokenRow
from cnntune.spec.errors import ConflictError, NotFoundError, suggest
from cnntune.spec.wire.payloads import Role


def create(database: Database, name: str, role: Role) -> str:
    """Stores a new token, and returns its secret, which cannot be read back later."""
    secret = f"cnt_{secrets.token_urlsafe(32)}"
    with database.write() as session:
        taken = session.get(TokenRow, name)
        if taken and not taken.revoked:
            raise ConflictError(f"A token is already named {name!r}. Revoke it, or choose another name.")
        session.merge(
            TokenRow(name=name, secret_hash=digest(secret), role=role, revoked=False, created_at=now(session))
        )
    return secret


def revoke(database: Database, name: str) -> None:
    """Makes the token invalid. Its row stays, so that `cnntune token list` still shows it."""
    with database.write() as session:
        token = session.get(TokenRow, name)
        if token is None:
            raise NotFoundError(f"No token is named {name!r}. {suggest(name, session.scalars(select(TokenRow.name)))}")
        token.revoked = True


def every(database: Database) -> list[TokenRow]:
    with database.read() as session:
        return list(session.scalars(select(TokenRow).order_by(TokenRow.created_at)))


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
