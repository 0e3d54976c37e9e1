"""The environment's variables, each checked so that a wrong one is named in a single line."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import environ

from events_app import keys
from events_app.common.errors import CorrexError

LOG_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR")

_env = environ.Env()


class BadSetting(CorrexError):
    code = "bad_setting"


def _text(name: str) -> str:
    return str(_env.str(name, "")).strip()


def folder(name: str, default: str) -> Path:
    return Path(_text(name) or default).expanduser().resolve()


def number(name: str, default: int) -> int:
    given = _text(name) or str(default)
    if not given.isdecimal() or int(given) < 1:
        raise BadSetting(f"{name} must be a whole number above 0, not {given!r}.")
    return int(given)


def log_level() -> str:
    level = _text("CORREX_LOG_LEVEL").upper()
    if level and level not in LOG_LEVELS:
        raise BadSetting(f"CORREX_LOG_LEVEL must be one of {', '.join(LOG_LEVELS)}.")
    return level


def secret_key() -> str:
    return keys.derive("django").hex()


def public_url() -> str:
    """Spelled as a browser spells an Origin: lower case, and without the scheme's default port."""
    given = _text("CORREX_PUBLIC_URL")
    if not given:
        return ""
    refusal = BadSetting(
        f"CORREX_PUBLIC_URL must look like https://correx.example.com, with no path, not {given!r}."
    )
    try:
        url = urlsplit(given.lower().rstrip("/"))
        default_port = {"http": 80, "https": 443}[url.scheme]
        host = url.netloc.removesuffix(f":{default_port}").encode("idna").decode()
        if not url.hostname or url.port == 0 or url.username or url.path or url.query or url.fragment:
            raise refusal
    except (KeyError, ValueError) as error:
        raise refusal from error
    return f"{url.scheme}://{host}"


def redis_url() -> str:
    given = _text("REDIS_URL")
    if given and not given.startswith(("redis://", "rediss://", "unix://")):
        raise BadSetting("REDIS_URL must start with redis://, rediss:// or unix://.")
    return given


def channel_layer(redis_url: str) -> dict[str, Any]:
    if not redis_url:
        return {"BACKEND": "channels.layers.InMemoryChannelLayer"}
    # With redis-py's default of 5 s, an idle connection can time out while it waits for a message.
    host = {
        "address": redis_url,
        "socket_timeout": 10,
        "socket_connect_timeout": 5,
        "health_check_interval": 15,
    }
    # The Pub/Sub layer takes one command for a message, and keeps nothing in Redis that a restart could lose.
    return {"BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer", "CONFIG": {"hosts": [host]}}


def database(default_file: Path) -> dict[str, Any]:
    url = _text("DATABASE_URL")
    if not url:
        return _sqlite(default_file)
    # The URL holds a password, so no message repeats it.
    refusal = BadSetting("DATABASE_URL must look like postgres://user:password@host/name or sqlite:////path.")
    if not url.startswith(("postgres://", "postgresql://", "sqlite:///")):
        raise refusal
    try:
        config: dict[str, Any] = _env.db_url_config(url)
    except ValueError as error:
        raise refusal from error
    if config.get("NAME") in (None, "", ":memory:"):
        raise refusal
    if url.startswith("sqlite"):
        return _sqlite(Path(config["NAME"]).resolve())
    pool = {
        "min_size": 1,
        "max_size": number("CORREX_DATABASE_CONNECTIONS", 24),
        "timeout": 10,
        "max_idle": 60,
        # The pool's own back-off doubles without limit, which would outlast a long outage by as much again.
        "reconnect_timeout": 2,
    }
    options = {"connect_timeout": 5, **config.get("OPTIONS", {}), "pool": pool}
    return config | {"OPTIONS": options, "CONN_HEALTH_CHECKS": True}


def _sqlite(file: Path) -> dict[str, Any]:
    return {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": file,
        "OPTIONS": {
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON",
            "transaction_mode": "IMMEDIATE",
            "timeout": 30,
        },
    }
