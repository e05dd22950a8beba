"""The broker's secrets. Passwords are derived from one seed, so the nodes of a cluster agree on those of new roles."""

import hmac
import secrets

from msgspec import Struct, field
from msgspec.structs import replace

from hubspoke.home import Home

KEYS = "keys.json"


class Keys(Struct):
    seed: str = field(default_factory=lambda: secrets.token_hex(32))
    rotated: dict[str, str] = {}  # passwords that replace the derived ones
    authority: str = ""  # the generated certificate authority and its key, as PEM
    authority_key: str = ""

    def password(self, name: str) -> str:
        return self.rotated.get(name) or hmac.digest(self.seed.encode(), name.encode(), "sha256").hex()[:48]


def keys_of(home: Home) -> Keys:
    keys = home.read(KEYS, Keys) or Keys()
    home.write(KEYS, keys)
    return keys


def rotate(home: Home, name: str) -> None:
    """The broker takes the new password when it next reads its configuration."""
    keys, before = keys_of(home), home.issued(name)
    keys.rotated[name] = secrets.token_hex(24)
    home.write(KEYS, keys)
    home.write(f"credentials/{name}.json", replace(before, password=keys.password(name)))
