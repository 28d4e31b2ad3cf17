"""Keeps passwords and keys among an environment's keywords out of all that is written."""

import json
import re
from collections.abc import Callable
from typing import Any

from twinrl.errors import UsageError

#: What is written in a secret's place.
HIDDEN = "<secret>"
_NAME = re.compile(
    r"_(token|password|passwd|passphrase|secret|credential|authorization|"
    r"(api|access|private|auth|licen[cs]e)_?key)s?_"
)
_PASSWORD_IN_URL = re.compile(r"(://[^/:@\s]*:)([^/\s]+)(?=@)")
_QUERY_IN_URL = re.compile(r"([?&][\w.-]+=)([^&#\s]+)")


def is_secret(name: Any) -> bool:
    """By its words, as in api_key, X-Auth-Token or clientSecret."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", str(name))
    return bool(_NAME.search(f"_{'_'.join(words).lower()}_"))


def hidden(value: Any) -> Any:
    """A copy of nested keywords, without their secrets."""
    return _replaced(value, lambda _: HIDDEN)


def scrubbed(text: str, keywords: Any) -> str:
    """For an error, which may quote them."""
    for secret in sorted(secrets_in(keywords), key=len, reverse=True):
        text = text.replace(secret, HIDDEN).replace(repr(secret)[1:-1], HIDDEN)
    return text


def secrets_in(keywords: Any) -> list[str]:
    found: list[str] = []

    def note(secret: str) -> str:
        found.append(secret)
        return secret

    _replaced(keywords, note)
    return found


def _replaced(value: Any, change: Callable[[str], str], is_inside: bool = False) -> Any:
    if isinstance(value, str) and value:
        if is_inside:
            return change(value)
        without = _PASSWORD_IN_URL.sub(lambda found: found[1] + change(found[2]), value)
        without = _QUERY_IN_URL.sub(
            lambda found: found[1] + change(found[2]) if is_secret(found[1]) else found[0], without
        )
        return value if without == value else without
    if type(value) is dict:
        return {k: _replaced(x, change, is_inside or is_secret(k)) for k, x in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_replaced(x, change, is_inside) for x in value)
    return value


def missing(keywords: Any) -> list[str]:
    """The keywords that have lost a secret."""
    return [name for name, x in (keywords or {}).items() if HIDDEN in secrets_in({name: x})]


def require_present(keywords: Any, env: str) -> None:
    if names := missing(keywords):
        example = json.dumps({name: keywords[name] for name in names}).replace(HIDDEN, "...")
        raise UsageError(
            f"{env} needs {' and '.join(names)} again, since secrets are never stored. Give "
            f"--env-kwargs '{example}', or env_kwargs= from Python"
        )


def restored(stored: Any, given: Any) -> Any:
    """Keywords that only bring secrets back join the stored ones. Any others replace them."""
    if not (isinstance(given, dict) and given and stored):
        return given
    joined = {**stored, **given}
    only_secrets = all(secrets_in({name: value}) for name, value in given.items())
    return joined if only_secrets and hidden(joined) == hidden(stored) else given
