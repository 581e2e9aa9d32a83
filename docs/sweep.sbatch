#!/bin/bash
# A sweep on two nodes of four GPUs: sbatch docs/sweep.sbatch
#
# JAX gives each task one GPU. Compiling and reporting happen on the task's CPUs, of which Slurm would grant only one.
# The runs keep a checkpoint between the stages of their training, and on the SIGTERM that ends a job. A job that is
# requeued keeps its number, so it resumes in the same folder.
#SBATCH --job-name=oscjax
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=4
#SBATCH --time=00:30:00
#SBATCH --requeue
#SBATCH --open-mode=append

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    oscjax oscillator --platform=gpu --distributed --workdir="runs/sweep-$SLURM_JOB_ID" \
    --sweep="seed=0..63; learning_rate=2e-3,5e-3,1e-2"
