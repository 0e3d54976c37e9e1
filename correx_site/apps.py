from django.apps import AppConfig
from django.urls import register_converter
from django.urls.converters import UUIDConverter


class IdConverter(UUIDConverter):
    """`<id:name>` in a route. Clients may choose ids, and some platforms write a UUID in capitals."""

    regex = UUIDConverter.regex.replace("a-f]", "a-fA-F]")


class SiteConfig(AppConfig):
    name = "correx_site"
    verbose_name = "Access"

    def ready(self) -> None:
        register_converter(IdConverter, "id")
