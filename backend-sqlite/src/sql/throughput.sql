SELECT minute, queue, completed, failed, interrupted FROM winddown_throughput WHERE minute >= ?1
