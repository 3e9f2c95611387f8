"""How the Trainer's processes are laid out under torchrun and SLURM."""

import os
from typing import Any

from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment

from medkin.errors import UserError
from medkin.slurm import srun_tasks


def cluster_options(options: dict[str, Any], gpus: int) -> dict[str, Any]:
    """`devices`, `num_nodes` and any `environment`, for a process that sees that many GPUs.

    Lightning takes any job for one whose processes srun has started. Where it has not, Lightning has to start them.
    """
    environ = os.environ
    if "LOCAL_WORLD_SIZE" in environ:
        devices = int(environ["LOCAL_WORLD_SIZE"])
        return {"devices": devices, "num_nodes": int(environ["WORLD_SIZE"]) // devices}
    if not {"SLURM_JOB_ID", "SLURM_NTASKS"} & set(environ):
        return {}
    tasks, nodes = srun_tasks(), int(environ.get("SLURM_NNODES", 1))
    if tasks == 1:
        if nodes > 1 and "num_nodes" not in options:
            raise UserError(
                f"This SLURM job has {nodes} nodes, and only srun can reach the others. Start the command with srun, "
                "under --ntasks-per-node equal to each node's GPUs, or pass --trainer.num_nodes 1."
            )
        return {"environment": LightningEnvironment()}
    per_node = tasks // nodes
    if tasks % nodes or "," in environ.get("SLURM_STEP_TASKS_PER_NODE", environ.get("SLURM_TASKS_PER_NODE", "")):
        raise UserError(f"SLURM spread {tasks} tasks unevenly over {nodes} nodes. Use --ntasks-per-node, not --ntasks.")
    if 0 < gpus < per_node:
        raise UserError(
            f"Each of a node's {per_node} tasks sees only {gpus} of its GPUs, and must see one for every task. "
            f"Ask for --gres=gpu:{per_node}, with no --gpus-per-task or --gpu-bind."
        )
    environ["SLURM_NTASKS_PER_NODE"] = str(per_node)  # Lightning insists on it, and --ntasks does not set it.
    return {"devices": per_node, "num_nodes": nodes, "environment": SLURMEnvironment()}
