"""Keep what a release leaves behind, on SQLite and on PostgreSQL, for every later release to be tested on.

    python -m tests.releases.freeze [--checkout FOLDER] [--replace]

Each archive holds the installation's folders as a crash left them, and the release's own backup, attestation
and export of it. Its key and its tokens are for tests only.
`manual.json.xz` holds what users may have copied.
"""

import argparse
import json
import lzma
import os
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import django
from markdown_it import MarkdownIt

HERE = Path(__file__).parent
ROLES = {
    "admin": "admin",
    "operator": "operator",
    "approver-1": "approver",
    "approver-2": "approver",
    "auditor": "auditor",
    "leaver": "operator",
}


def set_up(home, model, scenes):
    from tests.releases.specimen import install_key

    install_key(home)
    for scene in scenes:
        if hasattr(scene, "prepare"):
            scene.prepare(home.root)
    home.write("config.toml", "\n\n".join([model.config(), *(one.config for one in scenes if one.config)]))
    home.write("policy.toml", "\n\n".join(one.policy for one in scenes if one.policy))
    tokens = {}
    for name, role in ROLES.items():
        home.run("user", "add", name, "--role", role)
        approving = ["--can-approve"] if role in ("admin", "approver") else []
        tokens[name] = home.run("token", "create", name, *approving).strip()
    (home.root / "tokens.json").write_text(json.dumps(tokens))


def freeze(home, release, archive):
    from tests.releases.scenes import reply_before, scenes_of
    from tests.releases.specimen import Site
    from tests.support.model import ScriptedModel
    from tests.support.server import Server

    with ScriptedModel() as model:
        model.respond_with(reply_before)
        set_up(home, model, scenes_of(release))
        with Server(home) as server:
            site = Site(home, server.url)
            for scene in scenes_of(release):
                scene(site).leave()
            server.kill()
    server.log_path.unlink()
    home.run("backup", "backup")
    (home.root / "attestation.json").write_text(home.run("attest"))
    (home.root / "export.jsonl").write_text(home.run("export"))
    with tarfile.open(archive, "w:xz") as packed:
        packed.add(home.root, ".", filter=anonymous)


def anonymous(entry):
    # Git's logs of its refs name the machine.
    if "/.git/logs" in entry.name:
        return None
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def manual_of(checkout):
    pages = [checkout / "README.md", *sorted(checkout.glob("docs/**/*.md"))]
    bundled = checkout / "workflows_app/examples"
    return {
        "examples": [
            {"page": page.name, "language": token.info, "text": token.content}
            for page in pages
            for token in MarkdownIt().parse(page.read_text())
            if token.type == "fence"
        ],
        "workflows": {
            str(path.relative_to(bundled)): path.read_text() for path in sorted(bundled.rglob("*.*"))
        },
        "openapi": json.loads((checkout / "docs/openapi.json").read_text()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkout", type=Path, default=HERE.parents[1], help="a release's, with its .venv")
    parser.add_argument("--replace", action="store_true", help="only for a version that is not yet released")
    options = parser.parse_args()
    correx = options.checkout.absolute() / ".venv/bin/correx"
    release = subprocess.check_output([correx, "--version"], text=True).split()[-1]
    folder = HERE / release
    if any(folder.glob("*.tar.xz")) and not options.replace:
        sys.exit(f"{release} is frozen already, and a release's data is never made again.")

    os.environ.update(DJANGO_SETTINGS_MODULE="correx_site.settings", DATABASE_URL="", REDIS_URL="")
    django.setup()
    from tests.releases.specimen import Specimen
    from tests.support.postgres import Postgres

    folder.mkdir(exist_ok=True)
    manual = json.dumps(manual_of(options.checkout)).encode()
    (folder / "manual.json.xz").write_bytes(lzma.compress(manual))
    postgres = Postgres()

    def freeze_on(database, url):
        with tempfile.TemporaryDirectory() as root:
            freeze(Specimen(Path(root), url, correx), release, archive := folder / f"{database}.tar.xz")
        print(f"Wrote {archive}.", flush=True)

    try:
        with ThreadPoolExecutor() as threads:
            urls = (None, postgres.url(postgres.create_database()))
            list(threads.map(freeze_on, ("sqlite", "postgresql"), urls))
    finally:
        postgres.remove()


if __name__ == "__main__":
    main()
