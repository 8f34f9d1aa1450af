-- ARGV: name. Returns whether there was such a schedule.
return atomically(function()
  local existed = call('ZSCORE', 'schedules', ARGV[1]) and 1 or call('EXISTS', 'schedule:' .. ARGV[1])
  remove_schedule(ARGV[1])
  return existed
end)
