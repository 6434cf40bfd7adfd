"""A hook for a print server that answers one line with one line."""

import socket

from airflow_provider_sensors import PassingFault, StatusHook


class PrinterHook(StatusHook):
    def __init__(self, printer: str, conn_id: str = "printers"):
        self.printer = printer
        self.conn_id = conn_id

    def get_status(self) -> str:
        server = self.get_connection(self.conn_id)
        with socket.create_connection((server.host, server.port), timeout=10) as connection:
            connection.sendall(f"STATE {self.printer}\n".encode())
            answer = connection.makefile().readline(100)
        if not answer.endswith("\n"):
            raise PassingFault("the print server hung up")
        return answer.strip()
