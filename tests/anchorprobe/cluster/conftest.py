"""A private SLURM of two nodes on this machine's loopback address. Its GPUs are only names."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

DAEMONS = {
    name: shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") for name in ("munged", "slurmctld", "slurmd")
}
CONFIG = """
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd-%n.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd-%n.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
MinJobAge=3600
GresTypes=gpu
NodeName={host} NodeAddr={address} Port={ports[1]} CPUs=2 Gres=gpu:fake:2
NodeName=zz NodeHostname={host} NodeAddr={address} Port={ports[2]} CPUs=2 Gres=gpu:fake:2
PartitionName=main Nodes={host} Default=YES
PartitionName=both Nodes={host},zz
PartitionName=urgent Nodes={host} PriorityTier=9 PreemptMode=OFF
"""


def slurm(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout


def until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, slurm("squeue", "--states=all", "--format=%i %j %T %r")
        time.sleep(0.2)
    return found


def free_ports(count):
    with ExitStack() as sockets:
        return [sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="session")
def daemons():
    if not all(DAEMONS.values()):
        pytest.skip("needs SLURM and munge")
    host = socket.gethostname().partition(".")[0]
    address = socket.gethostbyname(host)
    if not address.startswith("127."):
        pytest.skip("SLURM listens where the host's name points, and that is not the loopback address")
    with ExitStack() as stack:

        def start(*command):
            process = subprocess.Popen(command)
            stack.callback(lambda: (process.terminate(), process.wait()))

        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # Short, for the sockets in it.
        facts = {"host": host, "address": address, "user": getpass.getuser(), "ports": free_ports(3)}
        (home / "slurm.conf").write_text(CONFIG.format(home=home, **facts))
        (home / "gres.conf").write_text("Name=gpu Type=fake File=/dev/null\nName=gpu Type=fake File=/dev/zero\n")
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "munge.key").chmod(0o600)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "log", "pid", "seed")]
        start(DAEMONS["munged"], "--foreground", "--force", f"--socket={home}/munge.socket", *files)
        until((home / "munge.socket").exists)
        start(DAEMONS["slurmctld"], "-D")
        for node in (host, "zz"):
            start(DAEMONS["slurmd"], "-D", "-N", node)
        until(lambda: set(slurm("sinfo", "--noheader", "--format=%T").split()) == {"idle"}, 60)
        yield


@pytest.fixture
def cluster(daemons, monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_CPU", "1")
    yield
    slurm("scancel", "--me")
    until(lambda: not slurm("squeue", "--noheader"))
