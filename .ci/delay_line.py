#!/usr/bin/env python3
"""Joins two TAP interfaces by a link with a delay, for kernels without netem.

Usage: delay_line.py NAME NAME MILLISECONDS
"""

import contextlib
import fcntl
import os
import select
import struct
import sys
import time
from collections import deque

TUNSETIFF = 0x400454CA
IFF_TAP_NO_PI = 0x1002


def open_tap(name: str) -> int:
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TAP_NO_PI))
    return tap


def main() -> None:
    taps = [open_tap(name) for name in sys.argv[1:3]]
    delay = float(sys.argv[3]) / 1000
    waiting: deque[tuple[float, int, bytes]] = deque()
    while True:
        timeout = max(waiting[0][0] - time.monotonic(), 0) if waiting else None
        for tap in select.select(taps, [], [], timeout)[0]:
            waiting.append((time.monotonic() + delay, sum(taps) - tap, os.read(tap, 1 << 16)))
        while waiting and waiting[0][0] <= time.monotonic():
            _, tap, frame = waiting.popleft()
            # An interface that is down takes nothing.
            with contextlib.suppress(OSError):
                os.write(tap, frame)


if __name__ == "__main__":
    main()
