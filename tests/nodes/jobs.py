"""Submits jobs as a user would, and reads what they leave on S3."""

import json
import subprocess
import sys
from pathlib import Path

import psutil

from cluster.local import BUCKET
from dossel.cube.store.folders import DiskFolder, S3Folder, copy_files

RAY = Path(sys.executable).with_name("ray")


def bucket(prefix):
    return S3Folder(BUCKET, prefix)


def start(folder, *arguments):
    """The job gets `folder` as its working directory."""
    command = [RAY, "job", "submit", "--working-dir", folder, "--", "dossel", *arguments]
    return subprocess.Popen(
        [str(part) for part in command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def output(job, *, succeeds=True):
    printed, _ = job.communicate()
    print(printed)
    assert (job.returncode == 0) == succeeds
    return printed


def submit(folder, *arguments, succeeds=True):
    return output(start(folder, *arguments), succeeds=succeeds)


def read_json(folder, key):
    return json.loads(folder.read(key))


def download(folder, place):
    copy_files(folder, DiskFolder(place))
    return place


def processes(cluster, hosts, title):
    """Those of the hosts whose command line holds `title`."""
    pids = {pid for host in hosts for pid in cluster.processes(host)}
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if process.pid in pids and title in " ".join(process.info["cmdline"] or ())
    ]
