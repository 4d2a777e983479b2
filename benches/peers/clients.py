"""The benchmark's Python clients: `clients.py TASK ADDRESS RUNS` prints a task's median time.

Each task checks its own result, and imports only the packages that it needs.
"""

import asyncio
import io
import json
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from importlib import import_module
from typing import Any

LINEITEM_ROWS = 6_001_215
MESSAGES = 1_000_000
SCAN = "SELECT * FROM tpch_log.lineitem"
Q6_COLUMNS = ["l_quantity", "l_extendedprice", "l_discount", "l_shipdate"]
Q6 = """
    SELECT sum(l_extendedprice * l_discount) FROM lineitem
    WHERE l_shipdate >= DATE '1994-01-01' AND l_shipdate < DATE '1995-01-01'
      AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24
"""

Run = Callable[[], None]


def expect(found: object, expected: object) -> None:
    if found != expected:
        raise ValueError(f"wrong result: {found} instead of {expected}")


def pyfluss_reader(address: str, columns: list[str]) -> Callable[[], Any]:
    fluss = import_module("fluss")
    loop = asyncio.new_event_loop()

    async def connect() -> Any:
        return await fluss.FlussConnection.create(fluss.Config({"bootstrap.servers": address}))

    connection = loop.run_until_complete(connect())

    async def read() -> Any:
        table = await connection.get_table(fluss.TablePath("tpch_log", "lineitem"))
        scan = table.new_scan().project_by_name(columns) if columns else table.new_scan()
        scanner = await scan.create_record_batch_log_scanner()
        buckets = range(table.get_table_info().num_buckets)
        scanner.subscribe_buckets(dict.fromkeys(buckets, fluss.EARLIEST_OFFSET))
        return await scanner.to_arrow()

    return lambda: loop.run_until_complete(read())


def pyfluss(address: str) -> Run:
    read = pyfluss_reader(address, [])
    return lambda: expect(read().num_rows, LINEITEM_ROWS)


def pyfluss_q6(address: str) -> Run:
    datafusion = import_module("datafusion")
    read = pyfluss_reader(address, Q6_COLUMNS)

    def run() -> None:
        context = datafusion.SessionContext()
        context.register_record_batches("lineitem", [read().to_batches()])
        expect(context.sql(Q6).to_arrow_table()[0][0].as_py(), Decimal("123141078.2283"))

    return run


def package(address: str) -> Run:
    options = {"client.scanner.cache.memory-size": "0"}
    connection = import_module("datafusion_fluss").connect(address, options)
    return lambda: expect(connection.sql(SCAN).to_arrow().num_rows, LINEITEM_ROWS)


def over_flight(address: str, queries: list[tuple[str, int]]) -> None:
    """Runs queries on one connection, and checks the number of rows of each."""
    dbapi = import_module("adbc_driver_flightsql.dbapi")
    with (
        dbapi.connect(f"grpc://{address}", autocommit=True) as connection,
        connection.cursor() as cursor,
    ):
        for sql, rows in queries:
            cursor.execute(sql)
            expect(cursor.fetch_arrow_table().num_rows, rows)


def flight(address: str) -> Run:
    return lambda: over_flight(address, [(SCAN, LINEITEM_ROWS)])


def crowd(address: str, clients: int = 64) -> Run:
    def visit(client: int) -> None:
        keys = (32 * (20 * client + index) + 1 for index in range(20))
        queries = [(f"SELECT * FROM tpch_pk.orders WHERE o_orderkey = {key}", 1) for key in keys]
        scan = "SELECT o_orderkey, o_totalprice FROM tpch_log.orders WHERE o_orderkey % 10 = 1"
        queries.insert(client % 20, (scan, 150_000))
        over_flight(address, queries)

    def run() -> None:
        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(visit, range(clients)))

    return run


def pulsar_client(address: str) -> Any:
    pulsar = import_module("pulsar")
    return pulsar.Client(address, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))


def load_pulsar(address: str) -> None:
    client = pulsar_client(address)
    for topic, messages in (("million", MESSAGES), ("quarter", MESSAGES // 4)):
        # A topic keeps only the messages that a subscription still needs.
        client.subscribe(topic, "keep").close()
        producer = client.create_producer(topic, batching_enabled=True, block_if_queue_full=True)
        for number in range(messages):
            row = {"id": number, "name": f"item {number % 1000}", "price": number / 100}
            producer.send_async(json.dumps(row).encode(), lambda *_: None)
        producer.flush()
    client.close()


def pulsar(address: str) -> Run:
    earliest = import_module("pulsar").MessageId.earliest
    read_json = import_module("pyarrow.json").read_json
    client = pulsar_client(address)

    def run() -> None:
        reader = client.create_reader("million", earliest)
        lines = b"\n".join(reader.read_next(30_000).data() for _ in range(MESSAGES))
        reader.close()
        expect(read_json(io.BytesIO(lines)).num_rows, MESSAGES)

    return run


TASKS: dict[str, Callable[[str], Run]] = {
    "pyfluss": pyfluss,
    "pyfluss-q6": pyfluss_q6,
    "package": package,
    "flight": flight,
    "client": lambda address: crowd(address, 1),
    "crowd": crowd,
    "pulsar": pulsar,
}


def timed(run: Run) -> float:
    began = time.perf_counter()
    run()
    return time.perf_counter() - began


def main(task: str, address: str, runs: str) -> None:
    if task == "pulsar-load":
        seconds = timed(lambda: load_pulsar(address))
    else:
        run = TASKS[task](address)
        run()
        seconds = statistics.median(timed(run) for _ in range(int(runs)))
    print(f"seconds {seconds}")


if __name__ == "__main__":
    main(*sys.argv[1:])
