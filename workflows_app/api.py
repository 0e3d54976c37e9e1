from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from events_app.common.errors import NotFound
from events_app.common.web.api import ApiView, PageQuery, documented, parse_query
from workflows_app import registry, replies
from workflows_app.replies import WorkflowDetail, WorkflowSummary


class WorkflowList(ApiView):
    @documented(page_of=WorkflowSummary)
    def get(self, request: Request) -> Response:
        """The workflows folder as it is now, by id. A faulty file is listed with its faults."""
        paging = parse_query(request, PageQuery)
        remaining = [entry for entry in registry.entries() if entry.id > (paging.cursor or "")]
        # The cursor is an id, so files that claim the same one stay on one page.
        last = remaining[: paging.limit][-1].id if remaining else ""
        page = [replies.summarise(entry) for entry in remaining if entry.id <= last]
        link = replace_query_param(request.build_absolute_uri(), "cursor", last)
        return Response({"results": page, "next": link if len(page) < len(remaining) else None})


class WorkflowItem(ApiView):
    @documented(replies={200: WorkflowDetail}, errors=[404])
    def get(self, request: Request, workflow_id: str) -> Response:
        """One workflow, with its source, its graph and the versions that have run."""
        entry = registry.find(workflow_id)
        if entry is None:
            raise NotFound(f"There is no workflow {workflow_id[:100]!r}.")
        return Response(replies.describe(entry))
