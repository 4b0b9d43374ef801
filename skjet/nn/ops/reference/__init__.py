"""Each operation in plain torch: its definition, and what runs where nothing else applies."""
