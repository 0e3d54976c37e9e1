from django.urls import path

from sessions_app.api import artifacts, reports

urlpatterns = [
    path("providers", reports.Providers.as_view()),
    path("failures", reports.Failures.as_view()),
    path("artifacts/<str:sha256>", artifacts.OneArtifact.as_view()),
]
