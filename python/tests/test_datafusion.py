"""Tables and the catalog inside PyPI's DataFusion."""

import datafusion
import pytest

import datafusion_fluss as dff


def test_projection_and_filters_reach_the_table(db: dff.Connection) -> None:
    db.sql("CREATE TABLE t (id BIGINT PRIMARY KEY NOT ENFORCED, name STRING, other INT)")
    db.sql("INSERT INTO t SELECT id, name, 0 FROM events")
    context = datafusion.SessionContext()
    context.register_table("t", db.table("t"))
    frame = context.sql("SELECT name FROM t WHERE id = 7")
    assert frame.to_pydict() == {"name": ["n7"]}
    plan = frame.optimized_logical_plan().display_indent()
    assert "_filters=[t.id = Int64(7)]" in plan
    assert "projection=" in plan
    assert "other" not in plan
    assert context.sql("SELECT count(*) AS n FROM t WHERE upper(name) = 'N7'").to_pydict() == {
        "n": [1]
    }


def test_the_catalog_is_live(db: dff.Connection, database: str) -> None:
    context = datafusion.SessionContext()
    context.register_catalog_provider("fluss", db.catalog())
    db.sql("CREATE TABLE later AS SELECT id FROM events WHERE id < 10")
    assert context.sql(f"SELECT count(*) AS n FROM fluss.{database}.later").to_pydict() == {
        "n": [10]
    }


def test_an_insert_appends_every_partition_of_its_input(db: dff.Connection) -> None:
    context = datafusion.SessionContext()
    context.register_table("events", db.table("events"))
    insert = "INSERT INTO events SELECT id % 10, 'sum' FROM events GROUP BY id % 10"
    assert context.sql(insert).to_pydict() == {"count": [10]}
    assert db.sql("SELECT * FROM events WHERE name = 'sum'").row_count == 10


def test_an_insert_into_a_primary_key_table_is_refused(db: dff.Connection, database: str) -> None:
    db.sql("CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, a INT, b INT)")
    db.sql("INSERT INTO t VALUES (1, 2, 3)")
    context = datafusion.SessionContext()
    context.register_table("t", db.table("t"))
    context.register_catalog_provider("fluss", db.catalog())
    for name in ["t", f"fluss.{database}.t"]:
        with pytest.raises(Exception, match="has a primary key"):
            context.sql(f"INSERT INTO {name} (id, a) VALUES (1, 9)").collect()
    assert db.sql("SELECT * FROM t").to_arrow().to_pylist() == [{"id": 1, "a": 2, "b": 3}]


def test_an_unbounded_table_stays_unbounded(db: dff.Connection) -> None:
    context = datafusion.SessionContext()
    context.register_table("log", db.table("events", stop="never"))
    with pytest.raises(Exception, match="pipeline breaking"):
        context.sql("SELECT * FROM log ORDER BY id").execution_plan()
    assert context.sql("SELECT * FROM log LIMIT 5").to_arrow_table().num_rows == 5


def test_another_major_version_is_refused(
    db: dff.Connection, monkeypatch: pytest.MonkeyPatch
) -> None:
    context = datafusion.SessionContext()
    monkeypatch.setattr(datafusion, "__version__", "56.0.0")
    with pytest.raises(dff.UnsupportedError, match=r"DataFusion 55.*datafusion 56"):
        context.register_table("t", db.table("events"))
    with pytest.raises(dff.UnsupportedError, match=r"DataFusion 55.*datafusion 56"):
        context.register_catalog_provider("fluss", db.catalog())
