"""The ways to time a running server. Each warms it up for some seconds first."""

import itertools
import json
import random
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

from drivers import Http, Stdio
from workloads import Work

SETTLING = 0.2  # seconds of warm-up that every server gets


class Figure(NamedTuple):
    """More is better. The latencies are in milliseconds, for the cases that time single requests."""

    rate: float
    p50: float | None = None
    p99: float | None = None


WRK_SCRIPT = """
local body, headers, id = [==[%s]==], {%s}, 1000
local head, tail = body:match('^(.-)"@ID@"(.*)$')
local varies = body:find("@N@", 1, true)  -- substituting in a long body takes longer than serving it
bad = 0
function request()
  local n, filled = tostring(math.random(0, 999)), {}
  for name, value in pairs(headers) do filled[name] = value:gsub("@N@", n) end
  id = id + 1
  local text = head .. (START + id) .. tail
  return wrk.format("POST", nil, filled, varies and text:gsub('"#@N@"', n):gsub("@N@", n) or text)
end
function init(args) START = tonumber(args[1]) end
function response(status, _, text)
  if status ~= 200 or not text:find('"result"', 1, true) or text:find('"isError":true', 1, true) then bad = bad + 1 end
end
local threads = {}
function setup(thread) table.insert(threads, thread) end
function done(_, latency)
  print("bad replies: " .. threads[1]:get("bad"))
  print("percentiles: " .. latency:percentile(50) .. " " .. latency:percentile(99))
end
"""


def under_wrk(server: Http, work: Work, seconds: int, warm_up: int) -> Figure:
    rate(lambda: work.check(server), SETTLING)
    message = server.message(work.method, work.params, id="@ID@")
    headers = ", ".join(f'["{name}"] = "{value}"' for name, value in server.headers(message).items())
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(WRK_SCRIPT % (json.dumps(message), headers))
        script.flush()
        for first_id, duration in [(10**6, warm_up)] * bool(warm_up) + [(10**8, seconds)]:
            command = ["wrk", "-t1", "-c32", f"-d{duration}s", "--timeout", "30s", "-s", script.name, server.url]
            report = subprocess.run([*command, "--", str(first_id)], capture_output=True, text=True, check=True).stdout
    if "bad replies: 0" not in report or "Socket errors" in report:
        raise RuntimeError(f"errors under load: {report[-200:]}")
    p50, p99 = (float(micros) / 1000 for micros in re.search(r"percentiles: (\S+) (\S+)", report).groups())
    return Figure(float(re.search(r"Requests/sec:\s*([\d.]+)", report)[1]), p50, p99)


def summary(durations: list[float], elapsed: float) -> Figure:
    ordered = sorted(durations)
    return Figure(len(ordered) / elapsed, *(ordered[int(len(ordered) * share)] * 1000 for share in (0.5, 0.99)))


def rate(action: Callable[[], object], seconds: float) -> Figure:
    times = [time.perf_counter()]
    while times[-1] - times[0] < seconds:
        action()
        times.append(time.perf_counter())
    return summary([end - start for start, end in itertools.pairwise(times)], times[-1] - times[0])


def in_flight(depth: int) -> Callable[[Stdio, Work, int, int], Figure]:
    def measure(server: Stdio, work: Work, seconds: int, warm_up: int) -> Figure:
        works = [work.fresh() for _ in range(100)]

        sent, durations = {}, []

        def send() -> None:
            chosen = random.choice(works)
            message = server.message(chosen.method, chosen.params)
            sent[message["id"]] = time.perf_counter()
            server.write(message)

        def step() -> None:
            send()
            if "result" not in (reply := server.read()) or reply["result"].get("isError"):
                raise RuntimeError("error under load")
            durations.append(time.perf_counter() - sent.pop(reply["id"]))

        for _ in range(depth - 1):
            send()
        rate(step, warm_up or SETTLING)
        durations.clear()
        per_second = rate(step, seconds).rate
        return summary(durations, len(durations) / per_second)

    return measure


def full_listings(server: Stdio, _: Work, seconds: int, warm_up: int) -> Figure:
    def list_all() -> None:
        page = server.call("resources/list")["result"]
        count = len(page["resources"])
        while cursor := page.get("nextCursor"):
            page = server.call("resources/list", cursor=cursor)["result"]
            count += len(page["resources"])
        if count != 10_002:
            raise RuntimeError(f"listed {count} resources of 10,002")

    rate(list_all, warm_up or SETTLING)
    return rate(list_all, seconds)
