"""Django."""

from __future__ import annotations

import re
import shlex

from coordinatord.toolchains.base import Project, Toolchain

_DECLARATIONS = (
    *("pyproject.toml", "setup.cfg", "setup.py", "tox.ini", "pytest.ini"),
    *("*requirements*.txt", "requirements/*.txt"),
)
_FIND_CONFLICTS = (
    "from django.db.migrations.loader import MigrationLoader; "
    "found = MigrationLoader(None).detect_conflicts(); "
    'assert not found, f"Conflicting migrations: {found}"'
)


def manage_script(project: Project) -> str | None:
    """Find the project's manage.py. One in an example belongs to another project."""
    folders = ("", "src/", "app/", "backend/", "server/", "project/")
    scripts = project.named("manage.py")
    if usual := [f"{folder}manage.py" for folder in folders if f"{folder}manage.py" in scripts]:
        return usual[0]
    others = set(scripts) - set(project.matching("**/*example*/**", "**/*demo*/**", "**/docs/**"))
    return min((name for name in others if name.count("/") == 1), default=None)


def uses_own_test_runner(project: Project) -> bool:
    """Without its plugin for Django, pytest cannot run a Django project's tests."""
    texts = map(project.text, project.matching(*_DECLARATIONS))
    has_plugin = any("pytest-django" in text.replace("_", "-") for text in texts)
    return bool(manage_script(project)) and not has_plugin


def _needs_static_manifest(project: Project) -> bool:
    """With a manifest storage, no page renders until the static files have been collected."""
    settings = "\n".join(map(project.text, project.matching("*settings*.py", "**/settings/*.py")))
    # With remote storage, collecting would upload them.
    is_remote = re.search(r"storages\.backends|(?i:s3|azure|gcloud|cloudinary)", settings)
    return "ManifestStaticFilesStorage" in settings and not is_remote


class Django(Toolchain):
    language = "Python"

    def is_used_by(self, project: Project) -> bool:
        return bool(project.named("manage.py"))

    def test_command(self, project: Project) -> str | None:
        if not ((script := manage_script(project)) and uses_own_test_runner(project)):
            return None
        # Django looks for tests in the current folder, unless it is given another.
        test = shlex.join(["python3", script, "test", "--noinput", *script.split("/")[:-1]])
        collect = shlex.join(["python3", script, "collectstatic", "--noinput"])
        return f"{collect} && {test}" if _needs_static_manifest(project) else test

    def extra_checks(self, project: Project) -> dict[str, list[str]]:
        """Two branches that each add a migration merge cleanly, and then none can be applied."""
        if not (script := manage_script(project)):
            return {}
        return {
            "migrations": [
                shlex.join(["python3", script, "makemigrations", "--check", "--dry-run"]),
                # For a project whose models already differ from its migrations.
                shlex.join(["python3", script, "shell", "-c", _FIND_CONFLICTS]),
            ]
        }
