from pathlib import Path

import environ

env = environ.Env()

CORREX_CONFIG_DIR = Path(env.str("CORREX_CONFIG_DIR", "~/.config/correx")).expanduser().resolve()
CORREX_DATA_DIR = Path(env.str("CORREX_DATA_DIR", "~/.local/share/correx")).expanduser().resolve()

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "events_app",
    "workflows_app",
    "approvals_app",
    "sessions_app",
    "correx_site",
]

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": CORREX_DATA_DIR / "correx.sqlite3",
        "OPTIONS": {
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL",
            "transaction_mode": "IMMEDIATE",
            "timeout": 30,
        },
    }
}

DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
