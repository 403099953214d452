"""`python -m rawfuse`: the headline pipelines, checked and timed beside plain CuPy. The benchmarks reuse its parts."""
