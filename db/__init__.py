"""The case base as an SQLite file, and all of its SQL.

Events are stored in compressed segments of whole cases, and live events first wait in the inbox.
`Snapshot` reads a base and `Writer` changes it. `schema` lists the tables.
"""
