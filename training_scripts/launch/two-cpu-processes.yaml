# Two processes over gloo, to rehearse a distributed run without a GPU. Set ACCELERATE_USE_CPU=true.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU  # the only type for which Accelerate starts several processes without MPI
num_machines: 1
num_processes: 2
mixed_precision: "no"
