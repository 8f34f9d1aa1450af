-- ARGV: worker. Returns whether it is live.
return atomically(function()
  if not call('ZSCORE', 'leases', ARGV[1]) then return 0 end
  apply('HSET', 'worker:' .. ARGV[1], { 'stop', 1 })
  return 1
end)
