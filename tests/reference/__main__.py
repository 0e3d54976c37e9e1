import os

import django

os.environ.update(DJANGO_SETTINGS_MODULE="correx_site.settings", DATABASE_URL="", REDIS_URL="")
django.setup()

from tests.reference.pages import FOLDER, PAGES  # noqa: E402 (the pages import Django's models)

FOLDER.mkdir(parents=True, exist_ok=True)
for name, write in PAGES.items():
    (FOLDER / name).write_text(write(), encoding="utf-8")
