"""Arrays in, arrays out: each job as serial, CPU-thread and CUDA twins."""
