"""Real users and tokens in the installation that is in use (see `homes`)."""

from django.test import Client

from events_app.common.actors import Role, local_principal


def user(name, *roles):
    """The user, made if need be. Any roles that are given replace those it has."""
    from django.contrib.auth.models import User

    from correx_site.accounts import services

    wanted = [Role(role) for role in roles]
    if not User.objects.filter(username=name).exists():
        return services.add_user(local_principal(), name, wanted)
    if wanted:
        services.set_roles(local_principal(), name, wanted)
    return services.find_user(name)


def join(name, *groups):
    """Make these the user's only groups."""
    from correx_site.accounts import services

    services.set_groups(local_principal(), user(name).username, groups)


def agent_token(name, *roles):
    """A token of this user's that carries the `agent` role alone."""
    from correx_site.accounts import services

    user(name, *roles)
    return services.create_token(local_principal(), name, roles=[Role.AGENT])[1]


def principal(name, *roles, can_approve=True):
    from events_app.common.web.principals import principal_for

    return principal_for(user(name, *roles), "token", can_approve=can_approve)


def token(name, *roles, can_approve=True):
    from correx_site.accounts import services

    user(name, *roles)
    return services.create_token(local_principal(), name, can_approve=can_approve)[1]


class JsonClient(Client):
    def post(self, path, data=None, content_type="application/json", *, json=None, **options):
        """Takes the body as Django's client does, or as `json=`, like httpx2."""
        return super().post(path, data if json is None else json, content_type, **options)


def api(name, *roles, can_approve=True):
    """A Django test client that sends a real token, and whose `post` sends JSON."""
    return JsonClient(headers={"Authorization": f"Bearer {token(name, *roles, can_approve=can_approve)}"})


def signed_in(name, *roles, **options):
    """A Django test client with a browser's cookie."""
    client = Client(**options)
    client.force_login(user(name, *roles))
    return client
