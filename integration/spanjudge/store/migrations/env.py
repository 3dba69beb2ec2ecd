"""Alembic runs this file for every upgrade."""

from alembic import context

# Phoenix may keep its own alembic_version in the same database.
context.configure(
    connection=context.config.attributes["connection"], version_table="spanjudge_version"
)
context.run_migrations()
