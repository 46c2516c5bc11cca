# Run this on every machine, with its own --machine_rank and the first machine's --main_process_ip.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
gpu_ids: all
num_machines: 2
num_processes: 16  # on all machines together
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: "no"  # leaves the choice to the recipe's `precision`
