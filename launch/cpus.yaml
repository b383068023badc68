# Several processes on the CPUs of one machine. MULTI_GPU is what makes accelerate start more than one.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 2
main_process_ip: 127.0.0.1
mixed_precision: "no"
