from django.urls import path

from approvals_app import api
from approvals_app.brake import api as brake

urlpatterns = [
    path("approvals", api.Approvals.as_view()),
    path("approvals/<id:id>", api.OneApproval.as_view()),
    path("approvals/<id:id>/decision", api.Decisions.as_view()),
    path("approvals/<id:id>/grant-preview", api.GrantPreviews.as_view()),
    path("grants", api.Grants.as_view()),
    path("grants/<id:id>", api.OneGrant.as_view()),
    path("grants/<id:id>/uses", api.GrantUses.as_view()),
    path("notifications", api.Notifications.as_view()),
    path("pause", brake.Pausing.as_view()),
    path("unpause", brake.Unpausing.as_view()),
]
