"""Files and databases as tables that a model can query, and only read.

A file becomes a table in steps: `rows` (cells as text), `layout` (header and footer), `columns` (types), `load`, and
`cache`. `catalog` names the tables and sends each query to `duck`, `sqlite` or `servers`.
"""
