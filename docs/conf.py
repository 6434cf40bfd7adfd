"""Builds the README and docs/ as a site. The lists in docs/index.md are its menu."""

import argparse
import inspect
import os
import re
from pathlib import Path

DOCS = Path(__file__).parent
# The reference imports the package, and so Airflow, which must not write to the reader's own Airflow home.
os.environ["AIRFLOW_HOME"] = str(DOCS.parent / ".docs_cache/airflow")

project = html_title = "airflow-provider-sensors"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
root_doc = "README"
include_patterns = ["README.md", "docs/**.md"]
myst_heading_anchors = 3
smartquotes = False  # It would turn the "--" of an option into a dash.

autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = add_module_names = toc_object_entries = False
python_maximum_signature_line_length = 100

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_show_copyright = html_copy_source = html_use_index = html_domain_indices = False


def add_menu(app, name, source):
    """A page that docs/index.md does not list is in no menu, which fails the build."""
    if name == root_doc:
        source[0] += "\n```{toctree}\n:hidden:\n\ndocs/index.md\n```\n"
        for caption, section in re.findall(r"(?ms)^## (.*?)$(.*?)(?=^#|\Z)", (DOCS / "index.md").read_text()):
            pages = "\n".join(f"docs/{page}" for page in re.findall(r"\]\((\S+\.md)\)", section))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def add_commands(app, name, source):
    if "<!-- commands -->" in source[0]:
        from airflow_provider_sensors.admin.cli.definition import get_cli_commands

        for command in get_cli_commands()[0].subcommands:
            parser = argparse.ArgumentParser(f"airflow sensors {command.name}", add_help=False)
            for argument in command.args:
                argument.add_to_parser(parser)
            source[0] += f"\n## {command.name}\n\n{command.help}.\n\n```text\n{parser.format_help()}```\n"


def show_constructor(app, what, name, thing, options, signature, returns):
    """Hooks share a ``__new__`` that takes any arguments, which autodoc would show in the place of their own."""
    if what == "class" and name.endswith("Hook") and "__init__" in vars(thing):
        from sphinx.util.inspect import stringify_signature

        found = inspect.signature(thing.__init__)
        own = found.replace(parameters=list(found.parameters.values())[1:])
        return stringify_signature(own, show_return_annotation=False), None
    return None


def setup(app):
    app.connect("source-read", add_menu)
    app.connect("source-read", add_commands)
    app.connect("autodoc-process-signature", show_constructor)
