#!/usr/bin/env bash
# For sites that want their own script: one model and seed for each array task, on two nodes of eight GPUs.
# Afterwards, `anchorprobe run study.yaml` writes the report.
#SBATCH --array=0-5
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gres=gpu:8
#SBATCH --cpus-per-task=12
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@300

models=(standard masked-uniform)
model=${models[$((SLURM_ARRAY_TASK_ID / 3))]}
seed=$((SLURM_ARRAY_TASK_ID % 3))

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))  # Array tasks may share a node.
export MASTER_ADDR MASTER_PORT WORLD_SIZE=$SLURM_NTASKS LOCAL_WORLD_SIZE=$SLURM_NTASKS_PER_NODE

# srun starts each rank itself, so each gets SIGTERM and has the full five minutes to save.
# shellcheck disable=SC2016
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    bash -c 'RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID exec anchorprobe "$@"' -- \
    run study.yaml --model "$model" --seed "$seed"
status=$?

# 143: stopped by SIGTERM, with its work saved. In the last task, SLURM_JOB_ID would name the whole array.
if [ "$status" -eq 143 ]; then
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}"
fi
exit "$status"
