from uuid import uuid4

from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone
from knox.models import AbstractAuthToken


class Token(AbstractAuthToken):  # type: ignore[misc]
    """Only a hash is kept. A token that has expired or was revoked stays, so that the log's ids resolve."""

    id = models.UUIDField(unique=True, default=uuid4, editable=False)
    can_approve = models.BooleanField(default=False)
    revoked_at = models.DateTimeField(null=True, editable=False)

    def __str__(self) -> str:
        return str(self.id)

    @property
    def status(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expiry and self.expiry <= timezone.now() else "active"


class Account(User):  # type: ignore[django-manager-missing]
    """Puts users beside their tokens in the admin."""

    class Meta:
        proxy = True
        verbose_name = "user"
