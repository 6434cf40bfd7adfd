"""
Wait until each of two printers has finished its job, through a hook of your own.

The hook is in `plugins/printer_hook.py`, so that the triggerer can import it. It needs the connection `printers`.
"""

from airflow.sdk import dag
from printer_hook import PrinterHook

from airflow_provider_sensors import StatusSensor


@dag(doc_md=__doc__)
def status_custom():
    StatusSensor.partial(
        task_id="printed", target_status="IDLE", failure_status="JAMMED", poke_interval=5, deferrable=True
    ).expand(hook=[PrinterHook("left"), PrinterHook("right")])


status_custom()
