"""What `serve` gives a new installation. Nothing that a person wrote is ever replaced."""

import os
import secrets
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User

from correx_site.accounts import services
from correx_site.operations import file_schemas
from events_app import installation
from events_app.common.actors import Role, local_principal
from workflows_app.entries import EXAMPLES, workflows_folder

STARTER_FILES = Path(__file__).parents[1] / "starter"


def write_starter_files(say: Callable[[str], None]) -> None:
    folder, workflows = Path(settings.CORREX_CONFIG_DIR), workflows_folder()
    try:
        with installation.one_process_at_a_time():
            # The policy comes only with a new config: a folder deployed from git may be read-only.
            if is_new := not (folder / "config.toml").exists():
                for name in ("policy.toml", "coding-agents.toml", "config.toml"):
                    if not (folder / name).exists():
                        shutil.copyfile(STARTER_FILES / name, folder / name)
                say(f"Wrote {folder / 'config.toml'}, for models and other settings.")
            # In a folder that is read-only, editors only miss the newest keys.
            with suppress(OSError):
                if (folder / file_schemas.FOLDER).is_dir() or is_new:
                    file_schemas.write_into(folder / file_schemas.FOLDER)
            if EXAMPLES.is_dir() and not (workflows.exists() and any(workflows.iterdir())):
                _copy_examples(workflows)
                say(f"Wrote example workflows to {workflows}.")
    except OSError as error:
        raise installation.SetupFailed(f"Cannot write {error.filename}: {error.strerror}.") from error


def create_admin() -> str | None:
    """If there is no user yet, make `admin` and give its password."""
    with installation.one_process_at_a_time():
        if User.objects.exists():
            return None
        password = secrets.token_hex(10)
        services.add_user(local_principal(), "admin", [Role.ADMIN], password)
    return password


def hand_over(password: str) -> str:
    """The line that gives a person the first password. systemd's journal is kept, and others read it."""
    output = os.fstat(sys.stdout.fileno())
    if os.environ.get("JOURNAL_STREAM") != f"{output.st_dev}:{output.st_ino}":
        return f"Made the user admin. Its password, shown only this once: {password}"
    file = Path(settings.CORREX_DATA_DIR, "first-password")
    file.touch(mode=0o600)
    file.write_text(f"{password}\n")
    return f"Made the user admin. Its password is in {file}: delete that once you have signed in."


def _copy_examples(destination: Path) -> None:
    # Not `copytree`, which would carry over the permissions of a read-only installation.
    for source in EXAMPLES.rglob("*"):
        if source.is_file() and "__pycache__" not in source.parts:
            name = source.relative_to(EXAMPLES)
            # Their cases go beside the workflows folder, where `correx test` looks.
            copy = destination.parent / name if name.parts[0] == "tests" else destination / name
            if copy.exists():
                continue
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
