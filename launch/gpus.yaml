# One process for each GPU of one machine, each with the whole model (DDP).
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 2
main_process_ip: 127.0.0.1
mixed_precision: "no"
