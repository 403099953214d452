// Says which SM each block lands on, when launched as product.cu is.

extern "C" __global__ void __launch_bounds__(THREADS, 1) CLUSTERS locate(const __grid_constant__ Args args) {
  follow_earlier_kernels();
  asm volatile("mov.u32 %0, %%smid;" : "=r"(reinterpret_cast<u32*>(args.places)[blockIdx.x]));
  __nanosleep(10000);  // holds the SM until every block has one
}
