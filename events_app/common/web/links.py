from django.conf import settings

DEFAULT_URL = "http://127.0.0.1:8000"


def public_url(path: str) -> str:
    """The address at which people reach `path`, which starts with a slash."""
    return f"{settings.CORREX_PUBLIC_URL or DEFAULT_URL}{path}"
