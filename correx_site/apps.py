from django.apps import AppConfig
from django.urls import register_converter
from django.urls.converters import UUIDConverter

from events_app.common import doctor


class IdConverter(UUIDConverter):
    """`<id:name>` in a route. Clients may choose ids, and some platforms write a UUID in capitals."""

    regex = UUIDConverter.regex.replace("a-f]", "a-fA-F]")


class SiteConfig(AppConfig):
    name = "correx_site"
    verbose_name = "Access"

    def ready(self) -> None:
        from correx_site.accounts import authentication, provider, sign_on
        from events_app.common.web import principals

        register_converter(IdConverter, "id")
        principals.register_access_check(sign_on.why_lapsed)
        principals.use_authentication(authentication.afresh)
        doctor.register(provider.check_single_sign_on)
