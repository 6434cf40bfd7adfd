"""Each database's built-in column types, with extreme and special values, and with seeded random ones."""

import random
from datetime import datetime, timedelta
from uuid import UUID

_chance = random.Random(26)


def _some(make):
    return [str(make()) for _ in range(12)]


def _digits(most):
    return str(_chance.randrange(10 ** _chance.randint(1, most)))


def _whole(bits, signed=True):
    low = -(2 ** (bits - 1)) if signed else 0
    return [str(low), "0", str(low + 2**bits - 1), *_some(lambda: low + _chance.randrange(2**bits))]


def _span():
    units = _chance.sample(["years", "months", "days", "hours", "minutes", "microseconds"], _chance.randint(1, 4))
    return " ".join(f"{_chance.randint(-40, 40)} {unit}" for unit in units)


TEXTS = ["", " ", "NULL", "A-1", "infinity", "2020-01-01 00:00:00"]
TEXTS += _some(lambda: "".join(_chance.choices("aé€🦆'\"\\%?{},\n\t ", k=_chance.randint(1, 9))))
DECIMALS = ["0", "0.00000001", "-0.00000010", "9" * 30 + "." + "9" * 8, *_some(lambda: f"-{_digits(30)}.{_digits(8)}")]
DOUBLES = ["0", "5e-324", "1.7976931348623157e308", "0.30000000000000004", "1e22"]
DOUBLES += _some(lambda: _chance.uniform(-1, 1) * 10.0 ** _chance.randint(-300, 300))
FLOATS = ["0", "0.1", "3.40282e38", "1.17549e-38", *_some(lambda: _chance.uniform(-9, 9))]
NOT_FINITE = ["NaN", "Infinity", "-Infinity"]
STAMPS = ["0001-01-01 00:00:00", "9999-12-31 23:59:59.999999", "2020-02-29 00:00:00.1"]
STAMPS += _some(lambda: datetime.min + timedelta(microseconds=_chance.randrange(315 * 10**15)))
DATES, TIMES = [each[:10] for each in STAMPS], [each[11:] for each in STAMPS]
ZONES = _some(lambda: f"{_chance.choice('+-')}{_chance.randrange(15):02}:{_chance.choice(['00', '45', '18:59'])}")
ZONED = [each + zone for each in STAMPS[:2] for zone in ("+00", "+09", "-09")] + list(map(str.__add__, STAMPS, ZONES))
ZONED_TIMES = ["24:00:00-15:59", "00:00:00+00", *map(str.__add__, TIMES, ZONES)]
ENDLESS = ["infinity", "-infinity"]
SPANS = ["0 days", "1 month", "1 year", "10 months 10 days", "36 hours", "178000000 years", "2147483647 days"]
SPANS += ["-1 month 1 microsecond", "2562047788 hours", *_some(_span)]
UUIDS = [str(UUID(int=0)), *_some(lambda: UUID(int=_chance.getrandbits(128)))]
HEX = ["", "00", "ff00fe", "412d31", *_some(lambda: _chance.randbytes(9).hex())]
BITS = ["0", "1", *_some(lambda: f"{_chance.getrandbits(40):b}")]
DOCUMENTS = ["[]", '{"a": [1, null, true, "é"]}', '"text"', "0.1", "[1.5, 18446744073709551615]"]
_RANGES = {
    "int4": ["[1,10)", "(,5]"],
    "int8": ["[-9223372036854775808,0)"],
    "num": ["[0.00000000,1.50]"],
    "date": ["[2020-01-01,infinity)"],
    "ts": ["[-infinity,2020-01-01 00:00:00.5)"],
    "tstz": ["[2020-01-01 00:00+09,infinity)", "(0044-03-15 12:00+00 BC,10000-01-01 00:00+00]"],
}

POSTGRES = {
    "bool": ["true", "false"],
    "int2": _whole(16),
    "int4": _whole(32),
    "int8": _whole(64),
    "oid": _whole(32, signed=False),
    "float4": FLOATS + NOT_FINITE,
    "float8": DOUBLES + NOT_FINITE,
    "numeric": [*DECIMALS, *NOT_FINITE, "0.00000000", "1e-300", "1e5000"],
    "money": ["0", "-92233720368547758.08"],
    **dict.fromkeys(["text", "varchar", "bpchar", "name"], TEXTS),
    "char": ["a"],
    "bytea": [rf"\x{each}" for each in HEX],
    "date": [*DATES, *ENDLESS, "4713-01-01 BC", "5874897-12-31"],
    "time": [*TIMES, "24:00"],
    "timetz": ZONED_TIMES,
    "timestamp": [*STAMPS, *ENDLESS, "4713-01-01 00:00 BC", "294276-12-31 23:59:59.999999"],
    "timestamptz": [*ZONED, *ENDLESS, "4713-01-01 00:00+00 BC", "0001-02-29 23:00+00 BC", "294276-12-31 23:59:59.9+00"],
    "interval": SPANS,
    "uuid": UUIDS,
    **dict.fromkeys(["json", "jsonb"], DOCUMENTS),
    "bit": ["1"],
    "varbit": BITS,
    "inet": ["10.0.0.1", "10.0.0.1/8", "::ffff:1.2.3.4"],
    "cidr": ["0.0.0.0/0", "2001:db8::/32"],
    "macaddr": ["08:00:2b:01:02:03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "point": ["(0.30000000000000004,NaN)"],
    "line": ["{1,2,3}"],
    "circle": ["<(1,2),3>"],
    **{name: ["((1,2),(3,4))"] for name in ("lseg", "box", "path", "polygon")},
    "tsvector": ["a:1 é:2"],
    "tsquery": ["a & !b"],
    "xml": ["<a>é</a>"],
    "jsonpath": ["$.a[*]"],
    "pg_lsn": ["FFFFFFFF/FFFFFFFF"],
    "pg_snapshot": ["10:20:10,14"],
    "txid_snapshot": ["10:20:10,14"],
    "xid": ["4294967295"],
    "xid8": ["1"],
    "cid": ["1"],
    "tid": ["(0,1)"],
    "regclass": ["pg_type"],
    **{f"{name}range": ["empty", *values] for name, values in _RANGES.items()},
    **{f"{name}multirange": ["{}", *(f"{{{each}}}" for each in values)] for name, values in _RANGES.items()},
}

_ZERO = ["0000-00-00", "2020-00-00", "2020-02-00", "0000-01-01"]
_WIDTHS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
MARIADB = {
    **{name: _whole(bits) for name, bits in _WIDTHS.items()},
    **{f"{name} unsigned": _whole(bits, signed=False) for name, bits in _WIDTHS.items()},
    "decimal(38,8)": DECIMALS,
    "float": FLOATS,
    "double": DOUBLES,
    "year": ["0000", "1901", "2155"],
    **dict.fromkeys(["char(30)", "varchar(30)", "tinytext", "text", "mediumtext", "longtext"], TEXTS),
    "text collate utf8mb4_bin": TEXTS,
    "text character set latin1": ["é€"],
    "text character set utf16": TEXTS,
    **dict.fromkeys(["binary(9)", "varbinary(9)", "tinyblob", "blob", "mediumblob", "longblob"], HEX),
    "bit(64)": ["00", "01", "ff" * 8],
    "geometry": ["000000000101000000000000000000f03f0000000000000040"],
    "date": DATES + _ZERO,
    "datetime(6)": STAMPS + _ZERO,
    "timestamp(6) null": ["0000-00-00", "1970-01-01 00:00:01", "2038-01-19 03:14:07.999999"],
    "time(6)": [*TIMES, "24:00:00", "-838:59:59.999999", "838:59:59.999999", "-00:00:00.000001"],
    "enum('a', 'é')": ["a", "é"],
    "set('a', 'b')": ["", "a,b"],
    "json": DOCUMENTS,
    "uuid": UUIDS[:1],
    "inet4": ["10.0.0.1"],
    "inet6": ["::ffff:1.2.3.4"],
}

_FAR = ["0044-03-15 (BC) 12:00:00", "294246-01-10 04:00:54.775"]
_NANOS = ["1677-09-22 00:00:00", "2262-04-11 23:47:16.854775806", "2020-01-01 00:00:00.000001", *ENDLESS]
_WIDTHS = {"tinyint": 8, "smallint": 16, "integer": 32, "bigint": 64, "hugeint": 128}
DUCKDB = {
    "boolean": ["true", "false"],
    **{name: _whole(bits) for name, bits in _WIDTHS.items()},
    **{f"u{name}": _whole(bits, signed=False) for name, bits in _WIDTHS.items()},
    "bignum": _whole(300),
    "decimal(38,8)": DECIMALS,
    "float": FLOATS + NOT_FINITE,
    "double": DOUBLES + NOT_FINITE,
    "varchar": TEXTS,
    "json": DOCUMENTS,
    "uuid": UUIDS,
    "bit": BITS,
    "enum('DATE', 'é')": ["DATE", "é"],
    "blob": ["".join(rf"\x{byte:02x}" for byte in bytes.fromhex(each)) for each in HEX],
    "date": [*DATES, *ENDLESS, "5877642-06-25 (BC)", "5881580-07-10"],
    "time": [*TIMES, "24:00:00"],
    "time_ns": ["24:00:00", "00:00:00.000000001", "01:02:03"],
    "timetz": ZONED_TIMES,
    **dict.fromkeys(["timestamp", "timestamp_s", "timestamp_ms"], STAMPS + ENDLESS + _FAR),
    **dict.fromkeys(["timestamp_ns", "timestamptz_ns"], _NANOS),
    "timestamptz": [*ZONED, *ENDLESS, "294246-01-10 04:00:54.775+00"],
    "interval": SPANS,
}

#: Any column of SQLite holds any of its storage classes. These are literals.
SQLITE = [*_whole(64), *DOUBLES, "9e999", "-9e999", *(f"x'{each}'" for each in HEX)]
SQLITE += ["'{}'".format(each.replace("'", "''")) for each in TEXTS + STAMPS]
