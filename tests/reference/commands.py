"""Every command, from its parser. Argparse's own layout is not used, as it differs between Pythons."""

import re
from argparse import SUPPRESS, Action, ArgumentParser, _SubParsersAction
from collections.abc import Iterator

from django.core.management import load_command_class

from correx_site.cli import own_commands
from events_app.management.base import CorrexCommand
from tests.reference.markdown import code, described, either, link, page, table

_OF_EVERY_COMMAND = {"--help", "--skip-checks", *CorrexCommand.suppressed_base_arguments}


def commands() -> str:
    parsers = {
        f"correx {name}": load_command_class(app, name).create_parser("correx", name)
        for name, app in own_commands().items()
    }
    overview = [
        (link(code(name)), described(parser.description, name).split(". ")[0].rstrip("."))
        for name, parser in parsers.items()
    ]
    return page(
        "Commands",
        "each command's own `--help`",
        "Results go to standard output, and everything else to standard error. The exit status is 0 for "
        "success, 1 for a refusal or a failure, and 2 for a wrong option. A command that reads an "
        "installation fails if it finds none.",
        table(("Command", "Does"), overview),
        *(block for name, parser in parsers.items() for block in _section(name, parser, parser.description)),
    )


def _section(name: str, parser: ArgumentParser, about: str | None) -> Iterator[str]:
    actions = [
        action
        for action in parser._actions
        if action.help != SUPPRESS and not _OF_EVERY_COMMAND.intersection(action.option_strings)
    ]
    arguments = [action for action in actions if not isinstance(action, _SubParsersAction)]
    arguments.sort(key=lambda action: bool(action.option_strings))
    yield f"{'#' * len(name.split())} {code(name)}"
    yield described(about, name)
    yield table(
        ("Argument", "Meaning"), ((code(_spelling(each)), _meaning(each, name)) for each in arguments)
    )
    for group in (action for action in actions if action not in arguments):
        helps = {choice.dest: choice.help for choice in group._choices_actions}
        for word, inner in group.choices.items():
            yield from _section(f"{name} {word}", inner, helps.get(word))


def _spelling(action: Action) -> str:
    value = action.metavar or action.dest.upper()
    shapes = {0: "", "?": f"[{value}]", "*": f"[{value} …]", "+": f"{value} …"}
    return f"{', '.join(action.option_strings)} {shapes.get(action.nargs, value)}".strip()


def _meaning(action: Action, command: str) -> str:
    given = (action.help or "") % vars(action)
    text = described("" if given.startswith("(default") else given, f"{action.dest} of {command}")
    text = re.sub(r"(?<![`\w])--[a-z][a-z-]*", r"`\g<0>`", text)
    if action.choices and not all(str(choice) in text for choice in action.choices):
        text += f" One of {either(map(code, action.choices))}."
    return f"{text} Required." if action.required and action.option_strings else text
