-- ARGV: worker. Returns whether it is live.
if not redis.call('ZSCORE', base .. 'leases', ARGV[1]) then return 0 end
redis.call('HSET', base .. 'worker:' .. ARGV[1], 'stop', 1)
return 1
