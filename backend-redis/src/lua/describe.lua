-- ARGV: worker, details.
return atomically(function()
  local record = 'worker:' .. ARGV[1]
  if call('EXISTS', record) == 1 then apply('HSET', record, { 'details', ARGV[2] }) end
end)
