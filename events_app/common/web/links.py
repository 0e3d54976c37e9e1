"""The addresses that Correx gives to people."""

from contextlib import suppress

from django.conf import settings

DEFAULT_URL = "http://127.0.0.1:8000"
_SERVED_AT = "address"


def public_url(path: str) -> str:
    """The address at which people reach `path`, which starts with a slash."""
    return f"{settings.CORREX_PUBLIC_URL or _last_served_at()}{path}"


def remember(url: str) -> None:
    """Note where the server listens, for the links that workers and commands make."""
    # A full disk must not keep the server from starting.
    with suppress(OSError):
        if url != _last_served_at():
            (settings.CORREX_DATA_DIR / _SERVED_AT).write_text(url)


def _last_served_at() -> str:
    with suppress(OSError):
        return (settings.CORREX_DATA_DIR / _SERVED_AT).read_text() or DEFAULT_URL
    return DEFAULT_URL
