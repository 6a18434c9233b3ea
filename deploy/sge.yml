# Grid Engine. slurm.yml explains the keys.
scheduler: sge
cores: 8
memory: 16GB
walltime: 04:00:00
max_jobs: 8
# Sites name their resources differently, so these two make the request. Keep them in step with
# cores and memory, which tell the worker what it has.
resource_spec: m_mem_free=2G # for each core
directives: [-pe smp 8]
