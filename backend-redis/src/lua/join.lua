-- ARGV: worker, name, lease, queues, kinds, details. Names in a list are joined by tabs.
return atomically(function()
  local worker, record = ARGV[1], 'worker:' .. ARGV[1]
  if call('EXISTS', record) == 1 then return end
  apply('HSET', record, {
    'name', ARGV[2], 'lease', ARGV[3], 'queues', ARGV[4], 'kinds', ARGV[5], 'details', ARGV[6],
    'joined', now, 'phase', 0, 'number', 0,
  }, NEW)
  apply('ZADD', 'leases', { now + ARGV[3], worker })
end)
