"""Alembic's entry point. `Database.upgrade` hands it an open transaction."""

from alembic import context

from dossel_crowd.schema import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
