"""Bring an older base to the current format, with the Alembic revisions in this folder.

Revision `N` leads to format `N`. The file's `user_version` says where a base stands, so that
opening a current one needs no Alembic.
"""

from __future__ import annotations

from pathlib import Path

from sqlalchemy import Connection


def upgrade(connection: Connection) -> None:
    """Apply the missing revisions, inside the caller's write transaction."""
    from alembic.migration import MigrationContext
    from alembic.operations import Operations
    from alembic.script import ScriptDirectory

    folder = Path(__file__).parent
    scripts = ScriptDirectory(folder, version_locations=[folder])
    stored_format = connection.exec_driver_sql("PRAGMA user_version").scalar_one()
    with Operations.context(MigrationContext.configure(connection)):
        for script in reversed(list(scripts.walk_revisions())):
            if int(script.revision) > stored_format:
                script.module.upgrade()
                connection.exec_driver_sql(f"PRAGMA user_version = {int(script.revision)}")
