"""Fit pages that were written for the repository to the site, which holds only docs/ and the README."""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

_README = Path(__file__).parents[1] / "README.md"
# Code is matched first, so that `rows[i](x)` is never taken for a link.
_CODE_OR_LINK = re.compile(r"^```.*?^```|`[^`]*`|\[([^\[\]]*)\]\((?!https?:|#)([^)\s]+)\)", re.DOTALL | re.MULTILINE)


def on_files(files, config):
    """Make the README the home page."""
    files.append(File.generated(config, "index.md", content=_README.read_text(encoding="utf-8")))
    return files


def on_page_markdown(markdown, page, config, files):
    """Turn a link to a file outside docs/ into its path in the repository."""
    folder = posixpath.join("docs", posixpath.dirname(page.file.src_uri))
    written_in = "" if page.file.src_uri == "index.md" else folder

    def rewrite(match):
        if match[2] is None:
            return match[0]
        text, target = match[1], posixpath.normpath(posixpath.join(written_in, match[2]))
        if target.startswith("docs/"):
            return f"[{text}]({posixpath.relpath(target, folder)})"
        return f"`{target}`" if text.strip("`") == target else f"{text} (`{target}`)"

    return _CODE_OR_LINK.sub(rewrite, markdown)
