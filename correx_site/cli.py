"""The `correx` program. `manage.py` runs the same function."""

import difflib
import errno
import io
import os
import sys

import django
from django.core.management import execute_from_command_line, get_commands, load_command_class
from django.db import InterfaceError, OperationalError

from correx_site import VERSION
from events_app.common.errors import CorrexError

_APPS = ("correx_site", "sessions_app", "approvals_app", "workflows_app", "events_app")
_FIRST = ("serve", "run", "session", "approval", "user", "token", "validate", "test", "doctor")

# Django's own versions of these would change accounts, or serve, without the log knowing.
_REPLACED = {
    "createsuperuser": "user add NAME --role admin",
    "changepassword": "user password NAME",
    "runserver": "serve",
}
# Django's commands that work here. The others would go round the log, or are for making a Django project.
_OF_DJANGO = ("migrate", "check", "showmigrations", "makemigrations")


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "correx_site.settings"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(sys.argv[1:])
        sys.stdout.flush()
    except CorrexError as error:
        sys.exit(error.message)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # The reader, `head` say, has had enough.
        _discard_output()
        sys.exit(141)
    except (OperationalError, InterfaceError) as error:
        sys.exit(f"The database failed: {' '.join(str(error).split())}")
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        _discard_output()
        sys.exit("The disk is full.")


def _discard_output() -> None:
    """Throw the unwritten output away, or Python would fail again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run(arguments: list[str]) -> None:
    if arguments[:1] == ["test"] and not any(word.startswith("--record") for word in arguments):
        # Cases get a database of their own, and these two choose which parts of Correx are loaded.
        os.environ.update(DATABASE_URL="", REDIS_URL="")
    django.setup()
    if arguments[:1] in (["help"], ["--help"], ["-h"]):
        arguments = [arguments[1], "--help"] if arguments[1:] and arguments[1][:1] != "-" else []
    if not arguments:
        print(_overview())
    elif arguments in (["--version"], ["version"]):
        print(f"correx {VERSION}")
    elif arguments[0] in _REPLACED:
        sys.exit(f"Use `correx {_REPLACED[arguments[0]]}`.")
    elif arguments[0] not in (*own_commands(), *_OF_DJANGO):
        close = difflib.get_close_matches(arguments[0][:100], own_commands(), n=1, cutoff=0.7)
        hint = f"Did you mean `correx {close[0]}`?" if close else "`correx help` lists the commands."
        sys.exit(f"There is no command {arguments[0][:100]!r}. {hint}")
    else:
        needs_schema = arguments[0] == "migrate" or (arguments[0] == "check" and "--deploy" in arguments)
        if needs_schema and not {"--help", "-h"} & {*arguments}:
            from events_app import installation

            installation.prepare(lambda line: print(line, file=sys.stderr), create=arguments[0] == "migrate")
        execute_from_command_line(["correx", *arguments])


def own_commands() -> dict[str, str]:
    """The app of each of Correx's commands, with those that a newcomer needs first."""
    apps = {name: app for name, app in get_commands().items() if app in _APPS}
    return {name: apps[name] for name in (*_FIRST, *sorted(apps))}


def _overview() -> str:
    commands = own_commands()
    width = max(map(len, commands))
    summaries = {
        name: load_command_class(app, name).help.split(". ")[0].rstrip(".") for name, app in commands.items()
    }
    return "\n".join(
        [
            "Correx runs AI-agent workflows, stops risky actions for a person's approval, and keeps a",
            "verifiable log.",
            "",
            "usage: correx COMMAND [OPTIONS]",
            "",
            *(f"  {name:<{width}}  {summary}" for name, summary in summaries.items()),
            "",
            "Start with `correx serve`. `correx COMMAND --help` explains a command.",
        ]
    )
