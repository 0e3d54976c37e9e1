from django.apps import AppConfig
from django.urls.converters import UUIDConverter


class SiteConfig(AppConfig):
    name = "correx_site"
    verbose_name = "Access"

    def ready(self) -> None:
        # Clients may choose ids, and some platforms write a UUID in capitals. Django matches only lower case.
        UUIDConverter.regex = UUIDConverter.regex.replace("a-f]", "a-fA-F]")
