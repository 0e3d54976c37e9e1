from django import template

from approvals_app.brake import services

register = template.Library()
register.simple_tag(services.in_force, name="pauses_in_force")
