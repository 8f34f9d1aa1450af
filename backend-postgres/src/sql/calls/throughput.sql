SELECT minute, queue, completed, failed, interrupted FROM {schema}.throughput WHERE minute >= $1
