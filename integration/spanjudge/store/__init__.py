"""The worker's memory, in SQLite or PostgreSQL.

Each module owns some tables and offers plain functions of a connection. `Database.read` and
`Database.write` run one such function in one transaction.
"""
