-- ARGV: limit, and then 'due' and a time, or 'after' and a name, which may be empty.
-- Returns each schedule's name, timing, template and next tick.
local found
if ARGV[2] == 'due' then
  found = redis.call('ZRANGE', base .. 'ticks', '-inf', ARGV[3], 'BYSCORE', 'LIMIT', 0, ARGV[1])
else
  found = redis.call('ZRANGE', base .. 'schedules', '(' .. ARGV[3], '+', 'BYLEX', 'LIMIT', 0, ARGV[1])
end
for n, name in ipairs(found) do
  found[n] = { name, unpack(redis.call('HMGET', base .. 'schedule:' .. name, 'timing', 'template', 'next')) }
end
return found
