from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

from correx_site.accounts import views
from correx_site.openapi.views import Docs, Schema
from correx_site.operations import health_views, metrics
from correx_site.server import error_views

urlpatterns = [
    path("", RedirectView.as_view(url="/ui/")),
    path("ui", RedirectView.as_view(url="/ui/")),
    path("admin", RedirectView.as_view(url="/admin/")),
    path("health", health_views.Health.as_view()),
    path("ready", health_views.Ready.as_view()),
    path("metrics", metrics.Metrics.as_view()),
    path("schema", Schema.as_view()),
    path("docs", Docs.as_view()),
    path("ui/sign-in", views.sign_in, name="sign_in"),
    path("ui/sign-in/oidc", views.begin_sign_on, name="begin_sign_on"),
    path("ui/sign-in/oidc/callback", views.finish_sign_on, name="finish_sign_on"),
    path("ui/sign-in/link", views.sign_in_by_link),
    path("ui/sign-out", views.sign_out, name="sign_out"),
    path("ui/password", views.change_password, name="change_password"),
    path("admin/", admin.site.urls),
    path("", include("correx_site.console.urls")),
    path("", include("workflows_app.urls")),
    path("", include("approvals_app.urls")),
    path("", include("sessions_app.urls")),
]

handler400 = error_views.bad_request
handler403 = error_views.forbidden
handler404 = error_views.not_found
handler500 = error_views.server_error
