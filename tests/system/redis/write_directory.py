"""write_directory.py DIRECTORY ordinary|split: makes a database with the system's LevelDB, through plyvel."""

import sys

import plyvel

TABLE_BYTES = 2 << 20

directory, kind = sys.argv[1:]
if kind == "ordinary":
    db = plyvel.DB(directory, create_if_missing=True, bloom_filter_bits=10)
    for number in range(5000):
        db.put(b"key%04d" % number, b"value%04d" % number * 50)
    db.compact_range(start=b"a", stop=b"z")
    db.put(b"only-in-the-log", b"last")
else:
    # One table ends with the long key's deletion, and the next begins with its value, which the snapshot keeps.
    db = plyvel.DB(directory, create_if_missing=True, compression=None)
    long_key = b"z" * 8192
    db.put(b"a", b"")
    db.put(long_key, b"deleted")
    snapshot = db.snapshot()
    db.delete(long_key)
    db.compact_range(start=b"a", stop=long_key)
    db.put(b"a", b"x" * (TABLE_BYTES - 4096))
    db.compact_range(start=b"a", stop=long_key)
    snapshot.close()
db.close()
