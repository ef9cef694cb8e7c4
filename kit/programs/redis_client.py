"""Usage: redis_client.py SOCKET SEED BATCHES. Prints a hash of the replies, and ends the server."""

import hashlib
import random
import socket
import sys
import time

COMMANDS = [
    *["SET s{key} {value}", "GET s{key}", "GET s{key}", "GET s{key}", "INCR n{key}"],
    *["LPUSH l{few} {value}", "RPOP l{few}", "LRANGE l{few} 0 9", "SADD t{few} m{key}"],
    *["HSET h{few} f{key} {value}", "HGET h{few} f{key}", "ZADD z{few} {value} m{key}"],
    *["ZRANGE z{few} 0 4", "DEL s{key}", "EXPIRE s{key} 9999"],
]


def batch(dice):
    text = ""
    for command in [*dice.choices(COMMANDS, k=31), "PING"]:
        numbers = {"key": 5000, "few": 50, "value": 10**6}
        words = command.format(**{n: dice.randrange(most) for n, most in numbers.items()}).split()
        text += f"*{len(words)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)
    return text.encode()


dice, digest = random.Random(int(sys.argv[2])), hashlib.sha256()
batches = [batch(dice) for _ in range(min(int(sys.argv[3]), 1000))]
with socket.socket(socket.AF_UNIX) as server:
    deadline = time.monotonic() + 120
    while server.connect_ex(sys.argv[1]) and time.monotonic() < deadline:
        time.sleep(0.01)
    for number in range(int(sys.argv[3])):
        server.sendall(batches[number % len(batches)])
        replies = b""
        while not replies.endswith(b"+PONG\r\n"):
            replies += server.recv(1 << 16) or sys.exit("the server is gone")
        digest.update(replies)
    server.sendall(b"SHUTDOWN NOSAVE\r\n")
    server.recv(1)
print(digest.hexdigest())
