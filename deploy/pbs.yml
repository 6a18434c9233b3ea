# PBS Pro or Torque. slurm.yml explains the keys; "moab" and "oar" take the same ones.
scheduler: pbs
cores: 8
memory: 16GB
walltime: 04:00:00
max_jobs: 8
queue: workq
# Replaces the request made from cores and memory, if your site spells it another way.
resource_spec: select=1:ncpus=8:mem=16GB
