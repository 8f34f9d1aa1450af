-- ARGV: worker, acknowledged exchange, lease, phase. Returns whether it is live, the time, its jobs
-- that are to be cancelled, joined, whether it has been asked to stop, and the next tick.
local worker, record = ARGV[1], base .. 'worker:' .. ARGV[1]
local schedule = redis.call('ZRANGE', base .. 'ticks', 0, 0)[1]
local tick = schedule and redis.call('HGET', base .. 'schedule:' .. schedule, 'next') or false

local number, phase, stop = unpack(redis.call('HMGET', record, 'number', 'phase', 'stop'))
if not number or not check_live(worker, number, ARGV[2]) then return { 0, now, '', 0, tick } end
redis.call('ZADD', base .. 'leases', now + ARGV[3], worker)
if tonumber(ARGV[4]) > tonumber(phase) then
  redis.call('HSET', record, 'phase', ARGV[4])
  mark_stopping(worker)
end
local cancelled = redis.call('SRANDMEMBER', base .. 'cancels:' .. worker, 1000)
return { 1, now, table.concat(cancelled), stop and 1 or 0, tick }
