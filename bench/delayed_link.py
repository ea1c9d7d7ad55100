"""Runs a job whose workers are a slow link away from its servers.

    unshare --map-root-user --net python delayed_link.py MS tensorkeep train ... -- python train.py

The workers get a network namespace of their own. Each packet between the two takes MS milliseconds,
in either direction. This process relays them, because not every kernel has netem.
"""

import collections
import fcntl
import os
import select
import struct
import subprocess
import sys
import threading
import time

_SERVERS, _WORKERS = "10.0.0.1", "10.0.0.2"
_MTU = 65_000  # Few packets, so that the relay takes little of the cores.
_TUNSETIFF, _IFF_TUN, _IFF_NO_PI = 0x400454CA, 0x1, 0x1000


def _open_tunnel(name: str) -> int:
    tunnel = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tunnel, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _IFF_TUN | _IFF_NO_PI))
    return tunnel


def _bring_up(enter: list[str], name: str, address: str) -> None:
    commands = f"link set lo up\naddress add {address}/24 dev {name}\nlink set {name} up mtu {_MTU}"
    subprocess.run([*enter, "ip", "-batch", "-"], input=commands, text=True, check=True)


def _relay(source: int, target: int, seconds: float) -> None:
    on_the_way: collections.deque[tuple[float, bytes]] = collections.deque()
    while True:
        wait = max(on_the_way[0][0] - time.monotonic(), 0) if on_the_way else None
        if select.select([source], [], [], wait)[0]:
            on_the_way.append((time.monotonic() + seconds, os.read(source, _MTU)))
        while on_the_way and on_the_way[0][0] <= time.monotonic():
            os.write(target, on_the_way.popleft()[1])


def main() -> int:
    seconds, command = float(sys.argv[1]) / 1000, sys.argv[2:]
    near, far = _open_tunnel("near"), _open_tunnel("far")
    # It says when its namespace exists, and keeps it for as long as its input is open.
    hold = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout is not None
        holder.stdout.readline()
        enter = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        subprocess.run(["ip", "link", "set", "far", "netns", str(holder.pid)], check=True)
        _bring_up([], "near", _SERVERS)
        _bring_up(enter, "far", _WORKERS)
        for ends in ((near, far), (far, near)):
            threading.Thread(target=_relay, args=(*ends, seconds), daemon=True).start()
        split = command.index("--")
        servers = [*command[:split], f"--listen-host={_SERVERS}"]
        return subprocess.run([*servers, "--", *enter, *command[split + 1 :]]).returncode


if __name__ == "__main__":
    sys.exit(main())
