"""The package reads a table's lake."""

import subprocess

import datafusion_fluss


def test_table_is_its_lake_and_its_log(fluss_sql, tmp_path):
    place = ["--dir", str(tmp_path)]
    try:
        demo = [fluss_sql, "demo", "--lake", "paimon", "--port", "0", *place]
        subprocess.run(demo, check=True, stdin=subprocess.DEVNULL, timeout=900)
        servers = subprocess.check_output([fluss_sql, "local", "up", *place], text=True).strip()
        with datafusion_fluss.connect(servers) as fluss:
            # The demo has dropped the older year from Fluss.
            assert fluss.sql("SELECT partition FROM shop.sales$partitions").to_arrow().num_rows == 1
            sales = fluss.sql("SELECT sale_id FROM shop.sales ORDER BY sale_id").to_arrow()
            assert sales["sale_id"].to_pylist() == list(range(1, 1003))
    finally:
        subprocess.run([fluss_sql, "local", "down", *place], check=True, timeout=120)
