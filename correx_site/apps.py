from django.apps import AppConfig


class SiteConfig(AppConfig):
    name = "correx_site"
    verbose_name = "Access"
