"""The story of ``vendor_nightly.py``."""

import json

import duckdb

from tests.demo.stage import Stage, heading, last_line, say
from tests.support.servers import until
from tests.support.sftp import SftpServer

DAG = "vendor_nightly"
WHOLE_NIGHT = {
    "orders_2027-01-04.csv": "order_id,customer\n1,Ada\n2,Grace\n",
    "lines_2027-01-04.csv": "order_id,product,quantity\n1,Scarf,2\n1,Shirt,1\n2,Jacket,1\n",
    "batch_2027-01-04.done": "",
}
HALF_A_NIGHT = {"orders_2027-01-05.csv": "order_id,customer\n3,Edsger\n"}
ITEMS_SOLD = "SELECT customer, sum(quantity) FROM orders JOIN lines USING (night, order_id) GROUP BY ALL ORDER BY ALL"


def a_night_is_loaded_and_archived(stage: Stage) -> None:
    heading("A vendor's night is loaded whole, and then archived")
    airflow, home = stage.airflow, stage.airflow.home / "vendor"
    (outgoing := airflow.home / "vendor_server/outgoing").mkdir(parents=True)
    for name, text in (WHOLE_NIGHT | HALF_A_NIGHT).items():
        (outgoing / name).write_text(text)
    say(f"An SFTP server has {', '.join(WHOLE_NIGHT)},\nand of the next night only {', '.join(HALF_A_NIGHT)}.")
    with SftpServer(outgoing.parent) as server:
        stage.connect({"vendor": json.loads(server.connection())})
        stage.start("vendor_nightly.py", DAG)
        assert stage.show_next_run(DAG, "nights", "load") == {"2027-01-04": "success"}
        line = last_line(airflow.runs(DAG)[0], "nights", "delivering")
        assert "2027-01-05 has been waiting for lines_* and its marker" in line
        with duckdb.connect(home / "vendor.duckdb", read_only=True) as database:
            sold = database.execute(ITEMS_SOLD).fetchall()
        assert sold == [("Ada", 3), ("Grace", 1)]
        say(f"  In DuckDB: {', '.join(f'{customer} bought {count}' for customer, count in sold)}.")
        say("The night is done, so the run's last task archives it.")
        until(lambda: [file.name for file in outgoing.iterdir()] == [*HALF_A_NIGHT], "the night to leave the server")
        airflow.pause(DAG)
    assert {file.name: file.read_text() for file in (home / "archive").iterdir()} == WHOLE_NIGHT
    say(f"  In the archive: {', '.join(WHOLE_NIGHT)}.\n  Still on the server: {', '.join(HALF_A_NIGHT)}.")
