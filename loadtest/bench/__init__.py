"""`seckill bench`: throughput and latency of each part of the shop. `catalogue` lists the benchmarks."""
