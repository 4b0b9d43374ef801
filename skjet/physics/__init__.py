"""Physics formulas, each written once in torch for transformers, networks and exports."""

P4 = ("px", "py", "pz", "E")
