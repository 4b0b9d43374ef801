"""Sphinx's settings. ``-D plot_gallery=0`` builds the manual without running the examples."""

import skjet

project, release = "skjet", skjet.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
html_theme, html_title = "furo", "skjet"
html_show_copyright = False
myst_heading_anchors = 3
autodoc_typehints = "none"
napoleon_custom_sections = [("Attributes", "params_style")]
strip_signature_backslash = True  # or fitted attributes would lose their final underscore
napoleon_use_param = napoleon_use_rtype = False
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    # The other two take arguments; tests run the one that reproduces the papers.
    "filename_pattern": r"[\\/](?!make_top_sample|reproduce_papers)\w+\.py$",
    "within_subsection_order": "NumberOfCodeLinesSortKey",
    "download_all_examples": False,
    "show_signature": False,
    "capture_repr": (),
}
