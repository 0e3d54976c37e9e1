"""What the admins of users and of tokens share: changes go through services, and history is the log's."""

from typing import Any, ClassVar

from django.contrib import admin
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.safestring import SafeString

from events_app.admin import sheets
from events_app.admin.changelist import EXPORTED_AT_ONCE, as_id
from events_app.admin.display import Section, joined, note
from events_app.admin.events import timeline
from events_app.common.errors import NotFound
from events_app.models import StoredEvent
from events_app.payloads import PAYLOAD_TYPES

EVENTS_LISTED = 200


class ServiceAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    change_list_template = "admin/account_list.html"
    # The field by which the log's events name a row.
    logged_as: ClassVar[str]

    def id_in_log(self, row: Any) -> object:
        raise NotImplementedError

    def more_history(self, row: Any) -> SafeString | None:
        return None

    def changeform_view(
        self,
        request: HttpRequest,
        object_id: str | None = None,
        form_url: str = "",
        extra_context: Any = None,
    ) -> HttpResponse:
        # Without the stock transaction around it, so that the log's lock is the first that a service takes.
        return self._changeform_view(request, object_id, form_url, extra_context)  # type: ignore[attr-defined,no-any-return]

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        """The services have saved everything."""

    def history_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        """Django's own history has only what was done in the admin."""
        row = self.get_object(request, unquote(object_id))
        if row is None:
            raise NotFound(f"There is no such {self.opts.verbose_name}.")
        if not self.has_view_or_change_permission(request, row):
            raise PermissionDenied
        about = StoredEvent.objects.filter(
            Q(id__lt=before) if (before := as_id(request.GET.get("before", ""))) else Q(),
            type__in=[name for name in PAYLOAD_TYPES if name.startswith(("user.", "token."))],
            payload__contains=f'"{self.logged_as}":"{self.id_in_log(row)}"',
        )
        events = list(about.order_by("-id")[: EVENTS_LISTED + 1])
        parts = [timeline(events[:EVENTS_LISTED]), self.more_history(row)]
        if len(events) > EVENTS_LISTED:
            parts.append(note(format_html('<a href="?before={}">Earlier events</a>', events[-2].id)))
        sections = [Section("In the log, newest first", joined(filter(None, parts)))]
        page = {"title": f"History of {row}", "sections": sections, "opts": self.opts}
        return TemplateResponse(request, "admin/record.html", self.admin_site.each_context(request) | page)

    def get_urls(self) -> list[URLPattern]:
        return [path("rows.csv", self.admin_site.admin_view(self._export_list)), *super().get_urls()]

    def _export_list(self, request: HttpRequest) -> HttpResponseBase:
        pages = Paginator(self.get_changelist_instance(request).queryset, EXPORTED_AT_ONCE)
        return sheets.download(request, self, (list(page) for page in pages))
