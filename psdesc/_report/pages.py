"""What the Markdown and HTML reports share: their templates' surroundings."""

from collections.abc import Callable
from typing import Any

import jinja2

from psdesc import __version__
from psdesc._base.templates import templates_folder
from psdesc._report.excerpts import Excerpts
from psdesc._report.outcome import place_of, tally
from psdesc._report.smoke import curve_of, describe_run


def load_template(name: str, *, autoescape: bool, **filters: Callable[[Any], str]) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(templates_folder()),
        autoescape=autoescape,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(filters)
    helpers = {helper.__name__: helper for helper in (curve_of, describe_run, place_of, tally)}
    return environment.get_template(name, globals={"version": __version__, "excerpts": Excerpts(), **helpers})
