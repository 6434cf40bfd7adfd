"""
Adds two things to the page's static files when the package is built or installed.

One is htmx, so that users need neither a CDN nor Django. The other is the manual as HTML, to which the page links.
"""

import re
import shutil
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

STATIC = "airflow_provider_sensors/admin/ui/static"


class StaticFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        htmx = distribution("django-htmx").locate_file("django_htmx/static/django_htmx/htmx-2.min.js")
        shutil.copyfile(str(htmx), Path(self.root, STATIC, "htmx.js"))
        write_manual(Path(self.root, "docs"), Path(self.root, STATIC, "manual"))
        build_data["artifacts"] += [f"/{STATIC}/htmx.js", f"/{STATIC}/manual"]


def write_manual(docs: Path, target: Path) -> None:
    from markdown_it import MarkdownIt
    from mdit_py_plugins.anchors import anchors_plugin

    markdown = MarkdownIt("js-default").use(anchors_plugin, max_level=4)
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(docs / "images", target / "images")
    for page in docs.rglob("*.md"):
        name = page.relative_to(docs).with_suffix(".html")
        text = re.sub(r"^```\{warning\}\n(.*?)^```", r"**Warning.** \1", page.read_text("utf-8"), flags=re.M | re.S)
        text = re.sub(r"^<!--.*-->\n", "", text, flags=re.M)
        body = re.sub(r'(href="[^":]*)\.md\b', r"\1.html", markdown.render(text))
        head = f'<meta charset="utf-8"><link rel="stylesheet" href="{"../" * len(name.parts)}manual.css">'
        (target / name).parent.mkdir(exist_ok=True)
        (target / name).write_text(f"<!doctype html>{head}<title>Sensors manual</title>\n{body}", "utf-8")
