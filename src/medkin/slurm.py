"""What SLURM's variables say about this process, and its warning that the job's time is running out."""

import os
import signal
import subprocess
import threading

from medkin.console import is_first_process, say

# SLURM numbers the batch script's step and the interactive one from here.
SPECIAL_STEPS = 0xFFFFFFF0


def srun_tasks() -> int:
    """How many copies of this program srun has started. A batch script or a terminal runs one, whatever the job has."""
    step = os.environ.get("SLURM_STEP_ID", "")
    if not step.isdigit() or int(step) >= SPECIAL_STEPS or "SLURM_PTY_PORT" in os.environ:
        return 1
    if "LOCAL_WORLD_SIZE" in os.environ:  # srun has started torchrun, which has started this.
        return 1
    return int(os.environ.get("SLURM_NTASKS", 1))


def requeue_on_signal() -> None:
    """Answer SIGUSR1 by requeueing the job, at any stage. Left alone, the signal would kill it."""
    if "SLURM_JOB_ID" not in os.environ or threading.current_thread() is not threading.main_thread():
        return
    job, process = os.environ["SLURM_JOB_ID"], os.getpid()
    if "SLURM_ARRAY_JOB_ID" in os.environ:  # One task's own id is the whole array's.
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"

    def requeue(*_: object) -> None:
        if is_first_process() and os.getpid() == process:  # A forked loader inherits the handler.
            try:
                subprocess.run(["scontrol", "requeue", job], check=True)
            except (OSError, subprocess.CalledProcessError) as error:
                say(f"Cannot requeue the job ({error}), so it goes on while it can.")

    if signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL:
        signal.signal(signal.SIGUSR1, requeue)
