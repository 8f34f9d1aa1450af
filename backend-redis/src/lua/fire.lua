-- ARGV: a schedule's name, timing and next tick as they were read; its new next tick; groups of
-- jobs. Returns nothing if the schedule has changed, and otherwise what `enqueue` does.
return atomically(function()
  local name = ARGV[1]
  if call('HGET', 'schedule:' .. name, 'timing') ~= ARGV[2] or next_tick(name) ~= ARGV[3] then return false end
  local outcome = enqueue(5, true)
  if not outcome[1] then set_next_tick(name, ARGV[4]) end
  return outcome
end)
