"""
Declares the types of the items that change sensors deliver, for users to annotate their tasks with.

At run time an item is a plain ``dict``, and nothing checks it against these types. A source adds its own fields in its
hook's ``describe()``, so a change to those fields must be repeated here.
"""

from typing import Any, Literal, NotRequired, TypedDict

Change = Literal["added", "modified", "removed"]
Status = str | int | float | bool | None
#: A sensor that has ``run_dag`` starts a run for each item. The ids of those runs begin with this prefix, by which the
#: listener recognises them.
ITEM_RUN_PREFIX = "item__"


class ChangeItem(TypedDict):
    """
    What every item has. For a source of your own, add the fields of its entries' ``data``:

    .. code-block:: python

        class BranchItem(ChangeItem):
            commit: str

    :param partition_key: The file, partition or row.
    :param change: What happened to it: "added", "modified" or "removed".
    :param attempt: 1 at first, and one more for each failure of this change that counted as an attempt.
    :param run_key: An idempotency key. Every delivery of one change has the same, and no other change has it.
    """

    partition_key: str
    change: Change
    attempt: int
    run_key: str


class FileItem(ChangeItem):
    """
    An item of ``FileRequestSensor``.

    .. code-block:: python

        @task
        def process(item: FileItem):
            print(item["path"], item["request"])

    :param path: The file's full path or URL.
    :param request: The file's parsed content. It is None for a removal, and for a file that is not parsed.
    """

    path: str
    request: Any


class SetMember(TypedDict):
    """
    One file of a set.

    :param name: Its path below the sensor's ``path``.
    :param path: Its full path or URL.
    :param size: In bytes.
    :param modified: When it was last written, in ISO 8601.
    """

    name: str
    path: str
    size: int
    modified: str


class FileSetItem(ChangeItem):
    """
    An item of ``FileSetSensor``.

    .. code-block:: python

        @task
        def load(item: FileSetItem):
            print([file["path"] for file in item["files"]])

    :param files: Every member but the marker, in the order of their names. Empty for a removal.
    """

    files: list[SetMember]


class ChecksumEntry(TypedDict):
    """
    One changed entry of a manifest.

    :param name: Its name.
    :param checksum: Its checksum, or None if it was removed.
    :param previous: The checksum before, or None if it is new.
    """

    name: str
    checksum: str | None
    previous: str | None


class ChecksumItem(ChangeItem):
    """
    An item of ``ChecksumDiffSensor``.

    .. code-block:: python

        @task
        def fetch(item: ChecksumItem):
            print({entry["name"]: entry["checksum"] for entry in item["entries"]})

    :param entries: The partition's entries that changed.
    """

    entries: list[ChecksumEntry]


class StatusItem(ChangeItem):
    """
    An item of ``StatusChangeSensor``.

    .. code-block:: python

        @task
        def ship(order: StatusItem):
            print(order["partition_key"], order["previous"], order["status"])

    :param status: The status that the key entered. A date or a time is text.
    :param previous: The status before, or None if the key is new.
    :param key: With ``each_line``, the key without the line's number.
    """

    status: Status
    previous: Status
    key: NotRequired[str]


class RowItem(ChangeItem):
    """
    An item of ``SqlChangeSensor``.

    .. code-block:: python

        @task
        def publish(item: RowItem):
            print(item["row"]["price"])

    :param row: The query's columns, by name. A removal has only the key's columns.
    """

    row: dict[str, Any]
