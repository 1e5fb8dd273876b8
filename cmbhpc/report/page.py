"""The report as one HTML page that needs no other file."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cmbhpc.report.tables import Part, Picture
from cmbhpc.store.files import write_text


def _described(part: Part, folder: Path) -> dict[str, Any]:
    if isinstance(part, str):
        return {"kind": "text", "text": part.strip()}
    if isinstance(part, Picture):
        png = base64.b64encode((folder / f"{part.name}.png").read_bytes()).decode()
        return {"kind": "picture", "png": png, **part._asdict()}
    return {
        "kind": "table",
        "title": str(part.title).strip(),
        "headings": [column.header for column in part.columns],
        "rows": list(zip(*(column.cells for column in part.columns), strict=True)),
    }


def write_page(
    run: Path, sections: Mapping[str, Sequence[Part]], *, lead: str, settings: str
) -> Path:
    """Sections without parts are left out. All text is escaped."""
    templates = Environment(
        loader=PackageLoader("cmbhpc", "report"), autoescape=True, undefined=StrictUndefined
    )
    described = {
        title: [_described(part, run / "results") for part in parts if part != ""]
        for title, parts in sections.items()
        if parts
    }
    page = templates.get_template("page.html").render(
        name=run.resolve().name, lead=lead, sections=described, settings=settings
    )
    write_text(run / "report.html", page)
    return run / "report.html"
