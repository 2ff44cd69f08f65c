"""Sphinx's settings. Build with ``sphinx-build docs docs/_build``."""

from onmt_clip4cap import __version__

project = "onmt-clip4cap"
release = __version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinxarg.ext"]
exclude_patterns = ["_build"]
html_show_copyright = False
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_use_ivar = True
smartquotes = False  # would turn an option's "--" into a dash
