-- ARGV: name, timing, template, next tick.
return atomically(function()
  local name, schedule = ARGV[1], 'schedule:' .. ARGV[1]
  set_next_tick(name, call('HGET', schedule, 'timing') == ARGV[2] and next_tick(name) or ARGV[4])
  apply('HSET', schedule, { 'timing', ARGV[2], 'template', ARGV[3] })
  apply('ZADD', 'schedules', { 0, name })
end)
