"""The gallery's HTML. All text is escaped, as some of it names the user's files."""

import ast
import shlex
from html import escape
from typing import NamedTuple

from examples.support.running import Run

STYLE = """
body { max-width: 76rem; margin: 0 auto; padding: 1rem 1.5rem 3rem; background: #11141c;
       color: #dfe3ee; font: 16px/1.5 system-ui, sans-serif }
section { display: grid; grid-template-columns: 3fr 2fr; gap: 1rem 2rem; align-items: center;
          padding: 2rem 0; border-top: 1px solid #2b3142 }
section > * { min-width: 0; overflow-wrap: anywhere }
@media (max-width: 50rem) { section { grid-template-columns: 1fr } }
img { display: block; width: 100%; max-height: 30rem; object-fit: contain }
h2 { margin: 0 } a { color: #7cc4ff } pre { overflow-x: auto }
section pre { grid-column: 1 / -1; margin: 0; padding: 1rem; background: #1a1f2b; font-size: 14px }
ul { padding-left: 1.2rem; color: #9fd8a8; font-size: 0.9rem } .failed { color: #ff8080 }
"""


class Entry(NamedTuple):
    command: list[str]
    picture: str
    listing: str
    source: str
    run: Run
    seconds: float


def _document(title: str, body: str) -> bytes:
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<style>{STYLE}</style>
<h1>{escape(title)}</h1>
{body}
</html>
""".encode(errors="replace")


def _section(entry: Entry) -> str:
    title, _, description = str(ast.get_docstring(ast.parse(entry.source))).partition(".\n")
    checks = "".join(
        f'<li class="{"passed" if check.passed else "failed"}">{escape(str(check))}</li>'
        for check in entry.run.result.checks
    )
    picture = escape(entry.picture)
    return f"""<section>
<a href="{picture}"><img src="{picture}" alt="{escape(title)}"></a>
<div>
<h2>{escape(title)}</h2>
<p>{escape(description.strip())}</p>
<p>{escape(entry.run.result.work)}<br><b>{entry.run.result.time}</b> on {escape(entry.run.device)};
{entry.seconds:.1f} s with drawing, compiling and checking</p>
<ul>{checks}</ul>
<p><code>{escape(shlex.join(entry.command))}</code> · <a href="{escape(entry.listing)}">source</a>
</p>
</div>
<pre>{escape(central_lines(entry.source))}</pre>
</section>"""


def index(entries: list[Entry]) -> bytes:
    is_small = any("simulator" in entry.run.device for entry in entries)
    note = "<p>The simulator runs small sizes, and its times say nothing about a GPU's.</p>\n"
    return _document("numbatex gallery", note * is_small + "\n".join(map(_section, entries)))


def central_lines(source: str) -> str:
    """The source of an example's first shader or kernel, or else of its first function."""
    functions = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    launched = (
        f for f in functions if any("device" not in ast.unparse(d) for d in f.decorator_list)
    )
    central = next(launched, functions[0])
    first = min(node.lineno for node in (central, *central.decorator_list))
    return "\n".join(source.splitlines()[first - 1 : central.end_lineno])


def listing(name: str, source: str) -> bytes:
    """The source as a page, since browsers download a .py file and do not show it."""
    return _document(name, f'<p><a href="index.html">Gallery</a></p>\n<pre>{escape(source)}</pre>')
