-- ARGV: name. Returns whether there was such a schedule.
redis.call('ZREM', base .. 'ticks', ARGV[1])
redis.call('ZREM', base .. 'schedules', ARGV[1])
return redis.call('DEL', base .. 'schedule:' .. ARGV[1])
