from typing import Any

from correx_site import logs
from correx_site.operations import first_start
from events_app.common.config import sections
from events_app.management.base import CorrexCommand
from workflows_app.guided import registry


class Command(CorrexCommand):
    help = "Serve guided workflows over MCP on standard input and output. It needs no running server."

    def creates_installation(self, options: dict[str, Any]) -> bool:
        return True

    def handle(self, *args: Any, **options: Any) -> None:
        from sessions_app.mcp import stdio

        sections.require_valid()
        if not registry.installed():
            first_start.write_starter_files(self.say)
        logs.log_activity()
        stdio.serve()
