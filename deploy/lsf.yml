# IBM Spectrum LSF. slurm.yml explains the keys.
scheduler: lsf
cores: 8
memory: 16GB
walltime: 04:00:00
max_jobs: 8
queue: normal
