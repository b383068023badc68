# Run on each machine, with its own --machine_rank and the first one's address as --main_process_ip.
# num_processes counts those of all machines. The run folder must be on storage that they share.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 2
rdzv_backend: static
same_network: true
main_process_port: 29500
mixed_precision: "no"
