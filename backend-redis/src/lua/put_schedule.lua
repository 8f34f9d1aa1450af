-- ARGV: name, timing, template, next tick.
local name, schedule = ARGV[1], base .. 'schedule:' .. ARGV[1]
if redis.call('HGET', schedule, 'timing') ~= ARGV[2] then
  redis.call('HSET', schedule, 'timing', ARGV[2], 'next', ARGV[4])
  redis.call('ZADD', base .. 'ticks', ARGV[4], name)
  redis.call('ZADD', base .. 'schedules', 0, name)
end
redis.call('HSET', schedule, 'template', ARGV[3])
