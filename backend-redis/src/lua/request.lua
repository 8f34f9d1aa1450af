-- ARGV: worker; 1 for a stop; the time to be gone by, or nothing; and 1 or 0 for whether to be quiet, or
-- nothing. Returns whether the worker is live.
return atomically(function()
  if not call('ZSCORE', 'leases', ARGV[1]) then return 0 end
  local record, old = 'worker:' .. ARGV[1], requests_of(ARGV[1])
  if ARGV[2] == '1' then apply('HSET', record, { 'stop', 1 }) end
  local stop_at = whole(ARGV[3], 0)
  if stop_at and stop_at < (old[2] or math.huge) then apply('HSET', record, { 'stop_at', ARGV[3] }) end
  if ARGV[4] ~= '' then apply('HSET', record, { 'quiet', ARGV[4], 'quiet_requests', old[4] % 1e9 + 1 }) end
  return 1
end)
