from django.urls import URLPattern, URLResolver, include, path

urlpatterns: list[URLPattern | URLResolver] = [
    path("", include("sessions_app.api.urls")),
    path("", include("sessions_app.pages.urls")),
]
