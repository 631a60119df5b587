"""Import sales from a spreadsheet: `sheets` reads cells, `rows` parses, `plan` compares and `run` writes."""
