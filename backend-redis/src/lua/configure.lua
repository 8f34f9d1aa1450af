-- ARGV: queue; 'paused', 'concurrency' or 'rate'; and its numbers, of which there are none to unset it.
local queue, set = ARGV[1], settings(ARGV[1])
local first, second = tonumber(ARGV[3]), tonumber(ARGV[4])
if ARGV[2] ~= 'rate' then
  set[ARGV[2]] = first
elseif set.jobs ~= first or set.period ~= second then
  set.jobs, set.period = first, second
  redis.call('UNLINK', base .. 'claims:' .. queue)
end
if next(set) then
  redis.call('HSET', base .. 'queues', queue, cmsgpack.pack(set))
else
  redis.call('HDEL', base .. 'queues', queue)
end
woken[queue] = true
send_and_wake()
