from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from events_app.common.web.api import ApiView, PageQuery, documented, parse_query
from workflows_app import replies, selectors
from workflows_app.replies import WorkflowDetail, WorkflowSummary


class WorkflowList(ApiView):
    @documented(page_of=WorkflowSummary)
    def get(self, request: Request) -> Response:
        """The workflows folder as it is now, by id. A faulty file is listed with its faults."""
        paging = parse_query(request, PageQuery)
        remaining = [entry for entry in selectors.entries(self.principal) if entry.id > (paging.cursor or "")]
        # The cursor is an id, so files that claim the same one stay on one page.
        last = remaining[: paging.limit][-1].id if remaining else ""
        page = [replies.summarise(entry) for entry in remaining if entry.id <= last]
        link = replace_query_param(request.build_absolute_uri(), "cursor", last)
        return Response({"results": page, "next": link if len(page) < len(remaining) else None})


class WorkflowItem(ApiView):
    @documented(replies={200: WorkflowDetail}, errors=[404])
    def get(self, request: Request, workflow_id: str) -> Response:
        """One workflow, with its source, its graph and the versions that have run."""
        entry = selectors.claiming(self.principal, workflow_id)[0]
        return Response(replies.describe(entry, selectors.versions(self.principal)))
