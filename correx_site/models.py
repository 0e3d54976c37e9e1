from uuid import uuid4

from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone
from knox.models import AbstractAuthToken

from events_app.common.actors import Role
from events_app.common.web.principals import why_no_access


class Token(AbstractAuthToken):  # type: ignore[misc]
    """Only a hash is kept. A token that has expired or was revoked stays, so that the log's ids resolve."""

    id = models.UUIDField(unique=True, default=uuid4, editable=False)
    can_approve = models.BooleanField(default=False)
    # The roles that it is limited to, joined by commas. With none, it has all that its user has.
    roles = models.CharField(max_length=100, blank=True, default="", editable=False)
    revoked_at = models.DateTimeField(null=True, editable=False)

    def __str__(self) -> str:
        return str(self.id)

    @staticmethod
    def is_live() -> models.Q:
        """The filter for the tokens that have neither expired nor been revoked."""
        return models.Q(revoked_at=None) & (models.Q(expiry=None) | models.Q(expiry__gt=timezone.now()))

    @property
    def limited_to(self) -> list[Role]:
        return [Role(name) for name in self.roles.split(",") if name]

    @property
    def status(self) -> str:
        if self.revoked_at:
            return "revoked"
        if self.expiry and self.expiry <= timezone.now():
            return "expired"
        # It works again when its user's access does.
        return "suspended" if why_no_access(self.user) else "active"


class Identity(models.Model):
    """Ties an account to a person at a single sign-on provider."""

    user = models.OneToOneField(User, models.PROTECT, primary_key=True, related_name="identity")
    issuer = models.CharField(max_length=500)
    subject = models.CharField(max_length=255)
    signed_in_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="one_account_a_subject")]

    def __str__(self) -> str:
        return f"{self.subject} at {self.issuer}"


class Account(User):  # type: ignore[django-manager-missing]
    """Puts users beside their tokens in the admin."""

    class Meta:
        proxy = True
        verbose_name = "user"
