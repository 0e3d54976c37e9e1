from collections.abc import Sequence

from django.db import models

from events_app.envelope import Event
from events_app.payloads.guided import GuidedOpened, PlanningBound
from events_app.projections import Remade, projection


class GuidedSession(models.Model):
    """A projection, for finding a session by what agents call it."""

    id = models.UUIDField(primary_key=True)
    index = models.CharField(max_length=6, unique=True)
    slug = models.TextField(null=True, unique=True, help_text="Only for the session that had it first.")

    class Meta:
        db_table = "guided_sessions"

    def __str__(self) -> str:
        return self.index


@projection(GuidedSession, on=[GuidedOpened, PlanningBound], forgets=Remade({GuidedSession: "id"}))
def project_guided_session(events: Sequence[Event]) -> None:
    for event in events:
        match event.payload:
            case GuidedOpened(index=index, slug=slug):
                GuidedSession.objects.create(id=event.session_id, index=index, slug=slug)
            case PlanningBound(planning=planning):
                kept = planning.slug if planning.keeper == event.session_id and not event.is_erased else None
                GuidedSession.objects.filter(id=event.session_id).update(slug=kept)
