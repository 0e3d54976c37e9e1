"""The environment's variables. The defaults are read from the calls that apply them."""

import ast
import inspect
from collections.abc import Iterator

from correx_site import environment as reading
from correx_site import settings
from tests.reference.markdown import code, described, page, table

_MEANINGS = {
    "CORREX_CONFIG_DIR": "The config folder, which holds `config.toml`, `policy.toml` and the workflows.",
    "CORREX_DATA_DIR": "The data folder, which holds the key, the SQLite database and sessions' folders.",
    "DATABASE_URL": "Such as `postgres://user:password@host/name`. Without it, SQLite in the data folder.",
    "REDIS_URL": "A Redis server, which carries wake-ups and model text between processes.",
    "CORREX_PUBLIC_URL": (
        "Where people reach the server, such as `https://correx.example.com`, with no path. It is the "
        "allowed host, the trusted origin and the start of links. Without it, that is where `serve` listens, "
        "or last listened with this data folder."
    ),
    "CORREX_LOG_LEVEL": (
        "`DEBUG`, `INFO`, `WARNING` or `ERROR`. Without it `serve` and `worker` log at `INFO`, "
        "and other commands at `WARNING`. On a terminal, each call gets a line only if it is set."
    ),
    "CORREX_DATABASE_CONNECTIONS": "The size of each process's pool of PostgreSQL connections.",
    "CORREX_STOP_SECONDS": "How long a server that is told to stop waits for the steps under way.",
    "CORREX_REQUESTS_PER_MINUTE": "The most requests and socket frames from one user, in each web process.",
    "CORREX_SOCKETS_PER_USER": "The most open sockets of one user, in each web process.",
}
_ELSEWHERE = {
    "CORREX_TOKEN": "The agent's token, for `correx connect` if it has no `--token`.",
    "SSL_CERT_FILE": "A PEM file of the certificate authorities to trust, in place of the system's.",
    "OTEL_EXPORTER_OTLP_ENDPOINT": (
        "Turns tracing on, if the `otel` extra is installed. The other standard variables apply too."
    ),
}


def environment() -> str:
    defaults = dict(_variables())
    rows = [
        (code(name), defaults.get(name, ""), described(_MEANINGS.get(name), name))
        for name in _MEANINGS | defaults
    ]
    return page(
        "Environment variables",
        "`correx_site/settings.py` and `tests/reference/environment.py`",
        "Every command reads these as it starts, so give a cron job or another shell the server's values.",
        table(("Variable", "Default", "Meaning"), rows),
        "These are read by the part that uses them, as are those that you name in keys that end in `_env`.",
        table(("Variable", "Meaning"), ((code(name), text) for name, text in _ELSEWHERE.items())),
    )


def _variables() -> Iterator[tuple[str, str]]:
    for node in ast.walk(ast.parse(inspect.getsource(settings) + inspect.getsource(reading))):
        match node:
            case ast.Call(args=[ast.Constant(value=str(name)), *rest]) if ast.unparse(node.func).endswith(
                ("folder", "number", "_text")
            ):
                yield name, code(ast.literal_eval(rest[0])) if rest else ""
