"""Uses concord-leveldb, on the loopback port given, through redis-py."""

import sys

import redis


def refused(call):
    try:
        call()
    except redis.ResponseError:
        return True
    return False


client = redis.Redis(host="127.0.0.1", port=int(sys.argv[1]), client_name="tester")
assert client.ping() and client.echo("hi") == b"hi"
assert client.client_getname() in ("tester", b"tester")
assert client.set(b"\xff\r\n", b"\0") and client.get(b"\xff\r\n") == b"\0"
assert client.set("a", 1, nx=True) and client.set("a", 2, nx=True) is None
assert client.incr("a") == 2 and client.decr("a", 5) == -3
assert client.mset({"b": "x", "c": "y"}) and client.mget("b", "none") == [b"x", None]
assert client.exists("b", "c", "none") == 2 and client.delete("c", "none") == 1
assert client.execute_command("RANGE", "a", "c") == [b"a", b"-3", b"b", b"x"]
assert client.info()["role"] == "master" and client.info("keyspace")["db0"]["keys"] == 3

# The client sends all of this before it reads, and both directions exceed the sockets' buffers.
value = b"v" * 1000
pipeline = client.pipeline(transaction=False)
for number in range(20_000):
    pipeline.set(f"key:{number}", value).get(f"key:{number}")
assert pipeline.execute() == [True, value] * 20_000
assert sorted(client.scan_iter("key:*99", count=500)) == client.keys("key:*99")
assert client.dbsize() == 20_003

assert refused(lambda: client.set("lost", 1, ex=10))
assert refused(client.pipeline().set("lost", 1).execute)
assert client.get("lost") is None and client.set("kept", 1)
print("done")
