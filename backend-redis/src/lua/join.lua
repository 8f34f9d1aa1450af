-- ARGV: worker, name, lease.
local worker = ARGV[1]
if redis.call('EXISTS', base .. 'worker:' .. worker) == 0 then
  redis.call('HSET', base .. 'worker:' .. worker, 'name', ARGV[2], 'number', 0)
  redis.call('ZADD', base .. 'leases', now + ARGV[3], worker)
end
