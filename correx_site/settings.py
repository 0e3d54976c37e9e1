"""Importing this reads the environment and touches no file of the installation."""

import os
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

from django.utils.functional import lazy

from correx_site import environment
from events_app.common.web import parsing

CORREX_CONFIG_DIR = environment.folder("CORREX_CONFIG_DIR", "~/.config/correx")
CORREX_DATA_DIR = environment.folder("CORREX_DATA_DIR", "~/.local/share/correx")
# Where it is not set, `serve` puts its own address here.
CORREX_PUBLIC_URL = environment.public_url()
CORREX_REQUESTS_PER_MINUTE = environment.number("CORREX_REQUESTS_PER_MINUTE", 12_000)
CORREX_SOCKETS_PER_USER = environment.number("CORREX_SOCKETS_PER_USER", 500)
# How long a stop waits for the steps under way. One that takes longer is then treated as a crash.
CORREX_STOP_SECONDS = environment.number("CORREX_STOP_SECONDS", 30)
REDIS_URL = environment.redis_url()
CHANNEL_LAYERS = {"default": environment.channel_layer(REDIS_URL)}

DEBUG = False
SECRET_KEY = lazy(environment.secret_key, str)()

INSTALLED_APPS = [
    "events_app",
    "workflows_app",
    "approvals_app",
    "sessions_app",
    "correx_site",
    "correx_site.admin_site.RoleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "axes",
    "knox",
    "drf_spectacular_sidecar",
]

MIDDLEWARE = [
    "correx_site.server.middleware.Perimeter",
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
]

ROOT_URLCONF = "correx_site.urls"
ASGI_APPLICATION = "correx_site.asgi.application"
STATIC_URL = "/static/"

_package = Path(__file__).parent
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        # The wheel carries the templates inside this package; a checkout has them beside it.
        "DIRS": [
            _package / "templates" if (_package / "templates").is_dir() else _package.parent / "templates"
        ],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

DATABASES = {"default": environment.database(CORREX_DATA_DIR / "correx.sqlite3")}
if DATABASES["default"]["ENGINE"].endswith("postgresql"):
    INSTALLED_APPS.insert(0, "procrastinate.contrib.django")
    PROCRASTINATE_AUTODISCOVER_MODULE_NAME = ""
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
# Django is about to overwrite this variable, and commands must get it as it was.
CORREX_STARTUP_TZ = os.environ.get("TZ")
USE_I18N = False

# Where requests may come from.
_public = urlsplit(CORREX_PUBLIC_URL)
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
if CORREX_PUBLIC_URL:
    ALLOWED_HOSTS.append(_public.netloc.removesuffix(f":{_public.port}"))
    CSRF_TRUSTED_ORIGINS = [CORREX_PUBLIC_URL]
if _public.scheme == "https":
    # Correx does not speak TLS itself, so an https address means a proxy that sets this header.
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_SSL_HOST = _public.netloc
    SECURE_REDIRECT_EXEMPT = ["^(health|ready|metrics)$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
CSRF_FAILURE_VIEW = "correx_site.server.error_views.csrf_failed"
DATA_UPLOAD_MAX_MEMORY_SIZE = parsing.MAX_BYTES
DATA_UPLOAD_MAX_NUMBER_FIELDS = parsing.MAX_FORM_FIELDS

# Who may sign in.
AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "correx_site.accounts.backend.RoleBackend",
    "correx_site.accounts.backend.VouchedBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword")
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "sign_in"
LOGIN_REDIRECT_URL = "/ui/"
# Cookies ignore the port, and Django's default name would collide with any other project on this host.
SESSION_COOKIE_NAME = "correx_session"

AXES_FAILURE_LIMIT = 10
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_RESET_ON_SUCCESS = AXES_DISABLE_ACCESS_LOG = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = AXES_ENABLE_ADMIN = AXES_VERBOSE = False
AXES_CLIENT_IP_CALLABLE = "correx_site.accounts.views.client_address"
AXES_LOCKOUT_CALLABLE = "correx_site.accounts.views.locked_out"

KNOX_TOKEN_MODEL = "correx_site.Token"
REST_KNOX = {"TOKEN_PREFIX": "crx_"}
# Knox's migrations make only the table that the model above replaces.
MIGRATION_MODULES = {"knox": None}

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "correx_site.accounts.authentication.Bearer",
        "correx_site.accounts.authentication.Cookie",
    ],
    "URL_FORMAT_OVERRIDE": None,
}

LOGGING_CONFIG = "correx_site.logs.configure"
LOGGING = {"level": environment.log_level()}
