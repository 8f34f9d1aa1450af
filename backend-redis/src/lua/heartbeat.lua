-- ARGV: worker, acknowledged exchange, lease, phase. Returns whether it is live, the time, its jobs
-- that are to be cancelled, its requests, and the next tick.
return atomically(function()
  local worker, record = ARGV[1], 'worker:' .. ARGV[1]
  local schedule = call('ZRANGE', 'ticks', 0, 0)[1]
  local tick = schedule and next_tick(schedule) or false

  local number, phase = unpack(call('HMGET', record, 'number', 'phase'))
  number = whole(number, 0)
  if not number or not check_live(worker, number, ARGV[2]) then return { 0, now, {}, false, tick } end
  apply('ZADD', 'leases', { now + ARGV[3], worker })
  if tonumber(ARGV[4]) > (whole(phase, 0) or 0) then
    apply('HSET', record, { 'phase', ARGV[4] })
    mark_stopping(worker)
  end
  return { 1, now, call('SRANDMEMBER', 'cancels:' .. worker, 1000), requests_of(worker), tick }
end)
