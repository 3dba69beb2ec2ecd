"""`init` and `doctor`: from nothing to a first scored trace."""

import sqlite3
import subprocess
import sys
from contextlib import closing

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from spanjudge.processes import free_port
from spanjudge.settings import Settings
from spanjudge.store.database import Database
from spanjudge.store.drift_schema import metadata
from spanjudge.store.schema import REVISION
from support.rag_traces import rag_trace


def test_doctor_leads_a_newcomer_to_a_scored_trace(folder, phoenix):
    def doctor(status):
        return {line["check"]: line for line in folder.json("doctor", status=status)}

    assert folder.status()["seen"] == 0
    folder.run("init", "--project", "newcomer", "-e", "support.probes:probe")
    assert "exists already" in folder.run("init", status=2).stderr

    folder.env["PHOENIX_COLLECTOR_ENDPOINT"] = f"http://127.0.0.1:{free_port()}"
    assert "spanjudge phoenix" in doctor(1)["Phoenix"]["detail"]

    folder.env["PHOENIX_COLLECTOR_ENDPOINT"] = f"{phoenix.url}/v1/traces"
    checks = doctor(0)
    assert "instrument(project='newcomer')" in checks["project newcomer"]["detail"]
    assert "spanjudge worker" in checks["store and worker"]["detail"]

    phoenix.store("newcomer", rag_trace().root)
    assert "would be skipped" in doctor(1)["project newcomer"]["detail"]

    folder.worker()
    phoenix.store("newcomer", rag_trace())
    folder.settled(results=2)
    assert doctor(0)["store and worker"]["status"] == "ok"
    assert "faithfulness" in folder.run("status").stdout


def test_a_missing_extra_prints_the_line_that_installs_it(tmp_path):
    for missing, extra in (("typer", "local,worker"), ("dbos", "worker")):
        program = f"import sys; sys.modules[{missing!r}] = None; import spanjudge.cli.__main__"
        done = subprocess.run(
            [sys.executable, "-c", program, "worker"], cwd=tmp_path, capture_output=True, text=True
        )
        assert (done.returncode, f"pip install '.[{extra}]'" in done.stderr) == (3, True)


def test_the_migrations_give_the_schema_and_a_newer_store_is_refused(folder, monkeypatch):
    monkeypatch.chdir(folder.path)
    with closing(Database(Settings())) as database, database.reading() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": "spanjudge_version"}
        )
        assert compare_metadata(context, metadata) == []
        assert context.get_current_revision() == REVISION
    with closing(sqlite3.connect(".spanjudge/spanjudge.db")) as store, store:
        store.execute("UPDATE spanjudge_version SET version_num = '9999'")
    assert "Upgrade spanjudge" in folder.run("status", status=3).stderr
