-- ARGV: a schedule's name, timing and next tick as they were read; its new next tick; groups of
-- jobs. Returns nothing if the schedule has changed, and otherwise what `enqueue` does.
local name, schedule = ARGV[1], base .. 'schedule:' .. ARGV[1]
local stored = redis.call('HMGET', schedule, 'timing', 'next')
if stored[1] ~= ARGV[2] or stored[2] ~= ARGV[3] then return false end
local outcome = enqueue(5)
if not outcome[1] then
  redis.call('HSET', schedule, 'next', ARGV[4])
  redis.call('ZADD', base .. 'ticks', ARGV[4], name)
end
return outcome
