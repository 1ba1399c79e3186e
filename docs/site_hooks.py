"""MkDocs hooks. They bring the README, the changelog and the examples into the site, and expand the API page."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

_ROOT = Path(__file__).parent.parent


def on_files(files: Files, config: Any) -> Files:
    outside = [
        _ROOT / "CHANGELOG.md",
        _ROOT / "LICENSE",
        *(path for path in _ROOT.glob("examples/*") if path.is_file()),
    ]
    sources = {path.relative_to(_ROOT).as_posix(): path for path in outside} | {"index.md": _ROOT / "README.md"}
    for name, path in sources.items():
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if page.file.src_uri == "api.md":
        return re.sub(r"(?:^\|.*\n)+", _with_documentation, markdown, flags=re.MULTILINE)
    # In the site, docs/ and the repository's root are one folder.
    if page.file.src_uri.startswith("examples/"):
        return markdown.replace("](../docs/", "](../")
    one_up = "](" + "../" * page.file.src_uri.count("/")
    return markdown.replace("](docs/", "](").replace(f"{one_up}../", one_up)


def _with_documentation(table: re.Match[str]) -> str:
    """Follow a table of names with the mkdocstrings directive for each, so that the plain file stays readable."""
    names = re.findall(r"^\| `([\w.]+)`", table[0], re.MULTILINE)
    return table[0] + "".join(f"\n::: {name}\n" for name in names)
