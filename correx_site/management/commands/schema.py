import json
from typing import Any

from events_app.management.base import CorrexCommand


class Command(CorrexCommand):
    help = "Write the API's OpenAPI schema to standard output."

    def needs_database(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, **options: Any) -> str:
        from correx_site.openapi.document import document

        return json.dumps(document(), indent=1)
