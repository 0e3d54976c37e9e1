import json
from argparse import ArgumentParser
from typing import Any

from correx_site.operations import file_schemas
from events_app.management.base import CorrexCommand


class Command(CorrexCommand):
    help = "Print the API's OpenAPI schema, or a kind of file's JSON Schema for an editor."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "kind", nargs="?", choices=file_schemas.KINDS, help="the kind of file (default: the API)"
        )

    def needs_database(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, kind: str | None, **options: Any) -> str:
        from correx_site.openapi.document import document

        return file_schemas.as_text(kind) if kind else json.dumps(document(), indent=1)
