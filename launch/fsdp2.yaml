# Weights, gradients and optimiser state are spread over the processes during the update.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_processes: 2
main_process_ip: 127.0.0.1
mixed_precision: "no"
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_state_dict_type: FULL_STATE_DICT
  fsdp_cpu_ram_efficient_loading: false
  fsdp_offload_params: false
