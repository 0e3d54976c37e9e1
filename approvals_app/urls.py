from django.urls import path

from approvals_app import api

urlpatterns = [
    path("approvals", api.Approvals.as_view()),
    path("approvals/<uuid:id>", api.approval),
    path("approvals/<uuid:id>/decision", api.Decisions.as_view()),
    path("approvals/<uuid:id>/grant-preview", api.GrantPreviews.as_view()),
    path("grants", api.Grants.as_view()),
    path("grants/<uuid:id>", api.OneGrant.as_view()),
    path("grants/<uuid:id>/uses", api.GrantUses.as_view()),
    path("notifications", api.Notifications.as_view()),
]
