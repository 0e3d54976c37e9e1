"""Users and tokens. The forms save nothing themselves: a service makes and logs each change."""

from datetime import timedelta
from typing import Any
from uuid import uuid4

from django import forms
from django.contrib import admin
from django.contrib.auth import admin as _registers_the_stock_pages  # noqa: F401
from django.contrib.auth.models import Group, User
from django.contrib.auth.password_validation import validate_password
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils import timezone
from django.utils.safestring import SafeString

from correx_site.accounts import services
from correx_site.accounts.admin_pages import ServiceAdmin
from correx_site.models import Account, Token
from events_app import canonical, store
from events_app.admin.base import id_span
from events_app.admin.display import list_link, note
from events_app.common.actors import Role
from events_app.common.durations import parse_duration
from events_app.common.errors import Conflict, CorrexError
from events_app.common.web.principals import GROUP_PREFIX, groups_of, principal_of, roles_of, user_id
from events_app.models import StoredEvent
from events_app.payloads.accounts import UserAdded

REPEATED_WITHIN = timedelta(minutes=10)

admin.site.unregister([User, Group])


def _access_digest(user: User) -> str:
    return canonical.digest([user.is_active, sorted(roles_of(user)), sorted(groups_of(user))])


class AccountForm(forms.ModelForm):  # type: ignore[type-arg]
    roles = forms.MultipleChoiceField(
        choices=[(role.value, role.value) for role in Role],
        widget=forms.CheckboxSelectMultiple,
        help_text="Operators start sessions, approvers decide, auditors enter the admin, and all of them "
        "read. An agent only makes governed calls.",
    )
    member_of = forms.CharField(label="Groups", required=False, help_text="Names, separated by commas.")
    new_password = forms.CharField(
        required=False,
        strip=False,
        validators=[validate_password],
        widget=forms.PasswordInput(attrs={"autocomplete": "new-password"}),
        help_text="Leave it empty for no change. A user with no password can use only tokens.",
    )
    access_shown = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for field in self.fields.values():
            # Or going back to the form would put its old values beside a new `access_shown`.
            field.widget.attrs.setdefault("autocomplete", "off")
        if self.instance.pk:
            self.initial["access_shown"] = _access_digest(self.instance)
            self.initial["roles"] = [role.value for role in roles_of(self.instance)]
            self.initial["member_of"] = ", ".join(sorted(groups_of(self.instance)))

    def clean_member_of(self) -> tuple[str, ...]:
        names = [name.strip() for name in self.cleaned_data["member_of"].split(",") if name.strip()]
        try:
            return services.check_groups(names)
        except CorrexError as error:
            raise forms.ValidationError(error.message) from error

    def clean_username(self) -> str:
        try:
            return services.check_new_name(self.cleaned_data["username"])
        except CorrexError as error:
            raise forms.ValidationError(error.message) from error


def _repeats_an_addition(request: HttpRequest) -> bool:
    """Whether this admin has just made the very user that the form describes."""
    name, password = request.POST.get("username", "").strip(), request.POST.get("new_password", "")
    user = User.objects.filter(username=User.normalize_username(name)).first() if name.isprintable() else None
    if user is None or not (user.check_password(password) if password else not user.has_usable_password()):
        return False
    added = StoredEvent.objects.filter(
        type=UserAdded.type_name,
        actor_id=principal_of(request).actor.id,
        at__gte=timezone.now() - REPEATED_WITHIN,
        payload__contains=str(user_id(user.username)),
    )
    groups = {group.strip() for group in request.POST.get("member_of", "").split(",")} - {""}
    is_same = set(request.POST.getlist("roles")) == set(roles_of(user)) and groups == set(groups_of(user))
    return is_same and added.exists()


class ByRole(admin.SimpleListFilter):
    title = parameter_name = "role"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(role.value, role.value) for role in Role]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Account]) -> QuerySet[Account]:
        return queryset.filter(groups__name=self.value()) if self.value() else queryset


class ByGroup(ByRole):
    title = parameter_name = "group"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        groups = Group.objects.filter(name__startswith=GROUP_PREFIX).order_by("name")
        return [(group.name, group.name.removeprefix(GROUP_PREFIX)) for group in groups]


@admin.register(Account)
class AccountAdmin(ServiceAdmin):
    form, logged_as = AccountForm, "user_id"
    list_display = ("username", "role_names", "group_names", "is_active", "provider", "last_login")
    list_filter = ("is_active", ByRole, ByGroup)
    search_fields = ("username",)
    ordering = ("username",)
    readonly_fields = ("role_names", "group_names", "provider", "last_login", "date_joined")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Account]:
        return super().get_queryset(request).select_related("identity").prefetch_related("groups")

    def id_in_log(self, row: Account) -> object:
        return user_id(row.username)

    def more_history(self, row: Account) -> SafeString:
        done = list_link("event", "What this user did", actor=row.username)
        return note(done, "\N{MIDDLE DOT}", list_link("vote", "Their votes", voter=row.username))

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        """A second press of Save meets the user that the first one made, which is no fault."""
        try:
            response = super().add_view(request, form_url, extra_context)
            if response.status_code == 302 or not _repeats_an_addition(request):
                return response
        except Conflict:
            if not _repeats_an_addition(request):
                raise
        self.message_user(request, f"The user {request.POST['username'].strip()} was added.")
        return redirect("admin:correx_site_account_changelist")

    def get_fields(self, request: HttpRequest, obj: Account | None = None) -> Any:
        if obj is None:
            return ("username", "roles", "member_of", "new_password")
        may_change = self.has_change_permission(request)
        editable = ("roles", "member_of", "new_password") if may_change else ("role_names", "group_names")
        hidden = ("access_shown",) if may_change else ()
        if hasattr(obj, "identity"):
            editable = (*editable[:2], "provider")
        return ("username", *editable, "is_active", "last_login", "date_joined", *hidden)

    def get_readonly_fields(self, request: HttpRequest, obj: Account | None = None) -> Any:
        return (*self.readonly_fields, "username") if obj else self.readonly_fields

    @admin.display(description="roles")
    def role_names(self, account: Account) -> str:
        return ", ".join(sorted(roles_of(account)))

    @admin.display(description="groups")
    def group_names(self, account: Account) -> str:
        return ", ".join(sorted(groups_of(account)))

    @admin.display(description="roles and groups follow")
    def provider(self, account: Account) -> str:
        return str(getattr(account, "identity", ""))

    def save_model(self, request: HttpRequest, obj: Account, form: Any, change: bool) -> None:
        principal, name = principal_of(request), obj.username
        roles, password = list(map(Role, form.cleaned_data["roles"])), form.cleaned_data["new_password"]
        if not change:
            groups = form.cleaned_data["member_of"]
            obj.pk = services.add_user(principal, name, roles, password or None, groups=groups).pk
            return
        with store.writing():
            if form.cleaned_data["access_shown"] not in ("", _access_digest(services.find_user(name))):
                raise Conflict(
                    f"{name} was changed after you opened this form, so nothing was saved. Open it again."
                )
            services.set_roles(principal, name, roles)
            services.set_groups(principal, name, form.cleaned_data["member_of"])
            services.set_enabled(principal, name, enabled=obj.is_active)
        if password:
            services.set_password(principal, name, password)


class TokenForm(forms.ModelForm):  # type: ignore[type-arg]
    user = forms.ModelChoiceField(User.objects.filter(is_active=True).order_by("username"))
    can_approve = forms.BooleanField(required=False, help_text="Never give such a token to an agent.")
    expires = forms.CharField(required=False, help_text="Such as 30d or 12h. Leave it empty for never.")
    only_roles = forms.MultipleChoiceField(
        choices=[(role.value, role.value) for role in Role],
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="Choose none for all the roles that its user has.",
    )
    token_id = forms.UUIDField(required=False, initial=uuid4, widget=forms.HiddenInput)

    def clean_expires(self) -> timedelta | None:
        try:
            return parse_duration(self.cleaned_data["expires"]) if self.cleaned_data["expires"] else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from error


@admin.register(Token)
class TokenAdmin(ServiceAdmin):
    form, logged_as = TokenForm, "token_id"
    change_form_template = "admin/token_form.html"
    list_display = ("id", "user", "starts", "role_names", "can_approve", "created", "expiry", "status")
    list_select_related = ("user__identity",)
    list_filter = ("can_approve",)
    search_fields = ("user__username", "token_key")
    ordering = ("-created",)
    actions = ("revoke",)

    def id_in_log(self, row: Token) -> object:
        return row.id

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Token], search_term: str) -> Any:
        found, has_duplicates = super().get_search_results(request, queryset, search_term)
        span = id_span(search_term.strip())
        return (found | queryset.filter(id__range=span) if span else found), has_duplicates

    def get_fields(self, request: HttpRequest, obj: Token | None = None) -> Any:
        if obj is None:
            return ("user", "only_roles", "can_approve", "expires", "token_id")
        return (*self.list_display, "revoked_at")

    def get_readonly_fields(self, request: HttpRequest, obj: Token | None = None) -> Any:
        return self.get_fields(request, obj) if obj else ()

    def has_change_permission(self, request: HttpRequest, obj: Token | None = None) -> bool:
        return False

    @admin.display(description="starts with")
    def starts(self, token: Token) -> str:
        return str(token.token_key)

    @admin.display(description="roles")
    def role_names(self, token: Token) -> str:
        return ", ".join(token.limited_to) or "all"

    @admin.action(description="Revoke the selected tokens", permissions=["add"])
    def revoke(self, request: HttpRequest, queryset: QuerySet[Token]) -> None:
        with store.writing():
            for token in queryset:
                services.revoke_token(principal_of(request), token.id)
        self.message_user(request, "The selected tokens are revoked.")

    def save_model(self, request: HttpRequest, obj: Token, form: Any, change: bool) -> None:
        token, obj.secret = services.create_token(
            principal_of(request),
            obj.user.username,
            can_approve=obj.can_approve,
            lifetime=form.cleaned_data["expires"],
            roles=list(map(Role, form.cleaned_data["only_roles"])),
            token_id=form.cleaned_data["token_id"],
        )
        obj.pk, obj.id = token.pk, token.id

    def response_add(self, request: HttpRequest, obj: Token, post_url_continue: Any = None) -> HttpResponse:
        # A page of its own: a message would carry the secret through a cookie.
        context = self.admin_site.each_context(request) | {"title": "Copy the token now", "token": obj}
        return TemplateResponse(request, "accounts/token_created.html", context)
