from collections.abc import Iterator
from typing import Any

from django.core.management.base import CommandError

from correx_site.operations import health, validate
from events_app import installation, keys
from events_app.common import doctor
from events_app.common.doctor import Finding
from events_app.management.base import CorrexCommand


class Command(CorrexCommand):
    help = "Try the database, the key, Redis, the sandbox and each provider. It calls each model once."

    def needs_database(self, options: dict[str, Any]) -> bool:
        """A database that cannot be set up is a finding, and no reason to skip the other checks."""
        return False

    def handle(self, *args: Any, **options: Any) -> None:
        failed = []
        for finding in self._findings():
            verdict = "FAILED" if not finding.ok else "warn" if finding.is_warning else "ok"
            self.stdout.write(f"{verdict:<7}{finding.name}: {finding.detail}")
            self.stdout.flush()
            if not finding.ok:
                failed.append(finding.name)
        if failed:
            raise CommandError(f"Needs attention: {', '.join(failed)}.")

    def _findings(self) -> Iterator[Finding]:
        try:
            installation.prepare(self.say, create=False)
        except installation.SetupFailed as error:
            yield Finding("database", False, error.message)
        except keys.KeyUnusable as error:
            yield from (health.database(), Finding("key", False, error.message))
        else:
            yield from (health.database(), health.key())
        yield health.disk()
        reports = validate.check_installation()
        if faulty := [report.file for report in reports if report.faults]:
            yield Finding("files", False, f"`correx validate` names the faults in {', '.join(faulty)}")
        else:
            yield Finding("files", True, f"{len(reports)} checked")
        yield from doctor.findings()
