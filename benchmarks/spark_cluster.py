"""Start a standalone Spark master and two workers on loopback, kill a worker in mid-job, and
check that the verdicts equal those of one machine. Needs Java 17 and the `spark` extra.

python benchmarks/spark_cluster.py
"""

import argparse
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pyspark

import cbr

HOST = "127.0.0.1"
RULES = {"end": "Deliver", "label": "delay"}


def kill(process):
    """With its executors, as when its machine is lost."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def daemon(stack, role, *arguments):
    command = [Path(pyspark.__path__[0], "bin", "spark-class"), f"org.apache.spark.deploy.{role}"]
    command += ["--host", HOST, "--webui-port", "0", *arguments]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, start_new_session=True, **quiet)
    stack.callback(kill, process)
    return process


def start_cluster(stack, folder):
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    os.environ.update(SPARK_LOCAL_IP=HOST, PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_DIRS=folder)
    os.environ["SPARK_MASTER_OPTS"] = "-Dspark.master.rest.enabled=false"
    daemon(stack, "master.Master", "--port", str(port))
    url = f"spark://{HOST}:{port}"
    size = "--cores", "1", "--memory", "2g"
    workers = [daemon(stack, "worker.Worker", *size, "-d", f"{folder}/{i}", url) for i in (1, 2)]
    return url, workers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200_000)
    cases = parser.parse_args().cases
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        url, workers = start_cluster(stack, folder)
        files = cbr.generate(Path(folder, "orders"), cases, files=8, running=200)
        base = cbr.CaseBase(Path(folder, "base.db"))
        base.load(files, **RULES)
        wanted = list(base.classify())
        history = stack.enter_context(cbr.SparkHistory(files, spark=url, partitions=8, **RULES))
        history.classify(measure="igsl")  # now each worker holds shuffled events
        tracker = pyspark.SparkContext.getOrCreate().statusTracker()
        asked = stack.enter_context(ThreadPoolExecutor(1)).submit(history.classify)

        def both_are_busy():
            stages = map(tracker.getStageInfo, tracker.getActiveStageIds())
            return any(s and s.numActiveTasks == 2 and s.numCompletedTasks for s in stages)

        while not both_are_busy():
            if asked.done():
                sys.exit("the job never had both workers busy; give more --cases")
            time.sleep(0.02)
        kill(workers[0])
        print("killed a worker while it ran a task", flush=True)
        if list(asked.result()) != wanted:
            sys.exit("the verdicts differ")
        print(f"all {len(wanted)} verdicts and their precedents equal those of one machine")


if __name__ == "__main__":
    main()
