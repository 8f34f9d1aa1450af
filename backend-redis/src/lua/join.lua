-- ARGV: worker, name, lease, queues, kinds, details. Names in a list are joined by tabs.
local worker, record = ARGV[1], base .. 'worker:' .. ARGV[1]
if redis.call('EXISTS', record) == 0 then
  redis.call('HSET', record, 'name', ARGV[2], 'lease', ARGV[3], 'queues', ARGV[4], 'kinds', ARGV[5],
    'details', ARGV[6], 'joined', now, 'phase', 0, 'number', 0)
  redis.call('ZADD', base .. 'leases', now + ARGV[3], worker)
end
