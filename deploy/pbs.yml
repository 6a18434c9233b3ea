# PBS Pro or Torque. slurm.yml explains the keys; "moab" and "oar" take the same ones.
scheduler: pbs
cores: 8
memory: 16GB
walltime: 04:00:00
max_jobs: 8
queue: workq
# The request in PBS Pro's words. Torque and Moab need nodes=1:ppn=8,mem=16gb, and OAR
# /nodes=1/core=8. OAR reserves no memory unless Dask's configuration names its property.
resource_spec: select=1:ncpus=8:mem=16GB
