from django import template
from django.http import HttpRequest

from approvals_app.brake import services
from approvals_app.models import Pause
from events_app.common.web.principals import principal_of

register = template.Library()


@register.simple_tag
def pauses_in_force(request: HttpRequest) -> list[Pause]:
    return services.in_force(principal_of(request)) if request.user.is_authenticated else []
