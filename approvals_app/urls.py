from django.urls import URLPattern, URLResolver, include, path

from approvals_app import api

urlpatterns: list[URLPattern | URLResolver] = [
    path("approvals", api.Approvals.as_view()),
    path("approvals/<uuid:id>", api.approval),
    path("approvals/<uuid:id>/decision", api.Decisions.as_view()),
    path("approvals/<uuid:id>/grant-preview", api.GrantPreviews.as_view()),
    path("grants", api.Grants.as_view()),
    path("grants/<uuid:id>", api.OneGrant.as_view()),
    path("grants/<uuid:id>/uses", api.GrantUses.as_view()),
    path("notifications", api.Notifications.as_view()),
    path("", include("approvals_app.pages.urls")),
]
